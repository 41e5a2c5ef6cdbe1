"""Datastores: their records by prefix or query, their events and their definitions."""

from typing import Any

from greenroom.http.dashboard.display.documents import as_document, parse_object
from greenroom.http.dashboard.forms.drafts import Draft
from greenroom.http.dashboard.page import WORKSPACE, Page
from greenroom.http.dashboard.transactions.filters import TESTS, conditions_in, query_in
from greenroom.http.dashboard.transactions.retention import days_to_keep
from greenroom.http.dashboard.visit import Visit
from greenroom.http.replies import Reply
from greenroom.runtime.documents import as_text, parse
from greenroom.runtime.errors import GreenroomError
from greenroom.runtime.queries.fields import WHERE_FIELDS
from greenroom.runtime.transactions.datastores import Datastore

DATASTORE = f"{WORKSPACE}/data/{{name}}"


async def browse(visit: Visit) -> Reply:
    page = await visit.admin.datastores.list(cursor=visit.asked("cursor"))
    return await visit.show("transactions/datastores.html", page=page)


async def create(visit: Visit) -> Reply:
    created = await visit.admin.datastores.create(visit.typed("name").strip())
    return visit.go_to(f"data/{created.name}")


async def records(visit: Visit) -> Reply:
    datastore = await visit.admin.datastores.get(name := visit.path["name"])
    cursor, prefix = visit.asked("cursor"), visit.asked("prefix") or ""
    page: object = None
    try:
        if query := query_in(visit):
            page = await visit.admin.records.query(name, **query, cursor=cursor)
        else:
            page = await visit.admin.records.list(name, prefix=prefix, cursor=cursor)
    except GreenroomError as error:  # It is shown with the query, which can then be mended.
        visit.error = error
    return await visit.show(
        "transactions/records.html",
        datastore=datastore,
        page=page,
        conditions=conditions_in(visit),
        most_conditions=WHERE_FIELDS,
        tests=TESTS,
    )


async def events(visit: Visit) -> Reply:
    datastore = await visit.admin.datastores.get(visit.path["name"])
    page = await visit.admin.events.latest(datastore.name, cursor=visit.asked("cursor"))
    return await visit.show("transactions/events.html", datastore=datastore, page=page)


async def definition(visit: Visit) -> Reply:
    datastore = await visit.admin.datastores.get(visit.path["name"])
    draft = await visit.site.in_thread(_draft, visit, datastore)
    return await visit.show("transactions/datastore.html", datastore=datastore, draft=draft)


async def redefine(visit: Visit) -> Reply:
    datastore = await visit.admin.datastores.get(visit.path["name"])
    if changes := await visit.site.in_thread(_changes, visit, datastore):
        await visit.admin.datastores.update(datastore.name, **changes)
    return visit.go_to(
        f"data/{datastore.name}/definition", done="saved" if changes else "unchanged"
    )


def _draft(visit: Visit, datastore: Datastore) -> Draft:
    stored: dict[str, str | bool] = {
        "description": datastore.description or "",
        "schema": "" if datastore.schema is None else as_document(datastore.schema),
        "indexes": "\n".join(map(as_text, datastore.indexes)),
        "history_days": str(datastore.history_days),
        "check_formats": datastore.check_formats,
        "open_to_persons": datastore.open_to_persons,
    }
    return Draft(visit, stored)


def _changes(visit: Visit, datastore: Datastore) -> dict[str, Any]:
    def value_of(name: str, text: str) -> Any:
        match name:
            case "description":
                return visit.edited(name, datastore.description or "") or None
            case "schema":
                return parse_object(text, "The schema") if text.strip() else None
            case "indexes":
                lines = enumerate(filter(str.strip, text.split("\n")), 1)
                return [parse(line.encode(), f"Index {number}") for number, line in lines]
            case "history_days":
                return days_to_keep(visit, name, datastore.history_days)
        return bool(text)

    typed = _draft(visit, datastore).to_save("definition")
    return {name: value_of(name, text) for name, text in typed.items()}


PAGES = [
    Page("GET", f"{WORKSPACE}/data", browse),
    Page("POST", f"{WORKSPACE}/data", create, otherwise=browse),
    Page("GET", DATASTORE, records),
    Page("GET", f"{DATASTORE}/events", events),
    Page("GET", f"{DATASTORE}/definition", definition),
    Page("POST", f"{DATASTORE}/definition", redefine, otherwise=definition),
]
