"""A workspace's keys: making them, telling them apart and revoking them."""

from datetime import UTC, date, datetime, time
from typing import Any

from pydantic import TypeAdapter
from typing_extensions import TypedDict

from greenroom.actors.chat.knowledge_tools import BUILT_INS
from greenroom.http.dashboard.access.rights import VERBS, Catalog, in_words
from greenroom.http.dashboard.forms.new_secrets import sealed, unsealed
from greenroom.http.dashboard.page import WORKSPACE, Page
from greenroom.http.dashboard.visit import Visit, first_pages
from greenroom.http.replies import Reply
from greenroom.runtime.access.callers import DEFAULT_VERBS, Caller
from greenroom.runtime.access.policy import MOST_RULES, Policy, Rule
from greenroom.runtime.documents import parse
from greenroom.runtime.errors import invalid
from greenroom.runtime.ids import now_ms
from greenroom.runtime.signatures import validated

LAST_YEAR = 2285  # A timestamp has 13 digits.


class _Rules(TypedDict):
    policy: list[Rule]


_RULES: TypeAdapter[Any] = TypeAdapter(_Rules)


async def keys(visit: Visit) -> Reply:
    return await visit.show(
        "access/keys.html",
        keys=await visit.keys(),
        catalog=await _catalog(visit),
        in_words=in_words,
        verbs=VERBS,
        default_verbs=DEFAULT_VERBS,
        secret=await unsealed(visit),
        now=now_ms(),
    )


async def create_key(visit: Visit) -> Reply:
    """The form refuses likely slips that the API, whose callers may mean them, lets through."""
    if not (name := visit.typed("name").strip()):
        raise invalid("name", "Give the key a name, so that you can tell it from others.")
    rights: dict[str, Any] = {"role": visit.typed("role"), "verbs": visit.form.getlist("verbs")}
    if kind := visit.typed("subject_type"):
        rights["subject"] = {"type": kind, "id": visit.typed("subject_id").strip()}
        rights["reads"] = visit.typed("reads") or "own"
    elif visit.typed("subject_id"):
        raise invalid("subject", "Choose whether that id is an agent's or a user's.")
    if last_day := visit.typed("last_day"):
        rights["expires_at"] = _end_of(last_day)
    rights["policy"] = await visit.site.in_thread(_policy, visit, await _catalog(visit))
    if (tools := visit.form.getlist("tool")) and visit.typed("tool_effect") == "allow":
        # Every other verb opens routes, which rules on tools leave open.
        rights["verbs"] = ["call"]
        await _require_just_these(visit, tools, rights)
    created = await visit.account.keys.create(visit.path["workspace"], name, **rights)
    return visit.go_to("keys", made=created.key.id, sealed=await sealed(visit, created.secret))


async def revoke_key(visit: Visit) -> Reply:
    await visit.account.keys.revoke(visit.path["id"])
    return visit.go_to("keys", revoked=visit.path["id"])


async def _require_just_these(visit: Visit, tools: list[str], rights: dict[str, Any]) -> None:
    """Refuses a key that could do more than call the ticked tools, or could not call one."""
    if rights["role"] == "admin":
        problem = "An admin can do more than call tools: it reads the audit and erases persons."
        raise invalid(None, f"{problem} Choose another role, or tick no tool.")
    policy, subject = Policy(rights["policy"]), rights.get("subject")
    caller = Caller("", rights["role"], verbs=("call",), subject=subject, policy=policy)
    offered = {name for name, tool in BUILT_INS.items() if tool.is_allowed(caller)} | {
        function.tool_name
        for function in await first_pages(visit.admin.functions.list_live)
        if function.offered_to(caller)
        and all(policy.allows("write", "datastore", name) for name in function.writes)
        and all(policy.allows("read", "datastore", read["datastore"]) for read in function.reads)
    }
    if closed := [name for name in tools if name not in offered]:
        raise invalid(
            None,
            f"This key could not call {', '.join(closed)}, so it was not made. A tool must be "
            "enabled, not internal, and open to whom the key is bound. The key must be allowed the "
            "datastores that it reads and writes, and a reader cannot call one that writes.",
        )


async def _catalog(visit: Visit) -> Catalog:
    functions = await first_pages(visit.admin.functions.list)
    datastores = await first_pages(visit.admin.datastores.list)
    tools = [*(function.tool_name for function in functions), *BUILT_INS]
    return Catalog(tools, [datastore.name for datastore in datastores])


def _policy(visit: Visit, catalog: Catalog) -> list[Rule]:
    """The rules that were typed, and then those that were ticked."""
    typed = parse(visit.typed("policy").strip().encode() or b"[]", "The policy")
    if not isinstance(typed, list):
        raise invalid("policy", "The rules must be a JSON list, in square brackets.")
    ticked = [
        {"effect": visit.typed(f"{resource}_effect"), "resource": resource, "pattern": name}
        for resource in ("tool", "datastore")
        for name in visit.form.getlist(resource)
    ]
    if len(rules := typed + ticked) > MOST_RULES:
        raise invalid("policy", f"A key can have {MOST_RULES} rules. A * stands for many names.")
    policy: list[Rule] = validated(_RULES, {"policy": rules}, visit.site.runtime.limits)["policy"]
    if "unmatched" not in visit.form and (warnings := catalog.warnings(policy)):
        advice = "No key was made. To keep such rules, tick the last box of the form."
        raise invalid("unmatched", " ".join([*warnings, advice]))
    return policy


def _end_of(text: str) -> int:
    try:
        day = date.fromisoformat(text)
    except ValueError:
        raise invalid("last_day", "The last day must be a date, as year-month-day.") from None
    if day.year > LAST_YEAR:
        raise invalid("last_day", "The last day is too far off. Leave it empty for no end.")
    if (end := int(datetime.combine(day, time.max, UTC).timestamp() * 1000)) < now_ms():
        raise invalid("last_day", "The last day has passed, so the key would never work.")
    return end


PAGES = [
    Page("GET", f"{WORKSPACE}/keys", keys),
    Page("POST", f"{WORKSPACE}/keys", create_key, otherwise=keys),
    Page("POST", f"{WORKSPACE}/keys/{{id}}/revoke", revoke_key, otherwise=keys),
]
