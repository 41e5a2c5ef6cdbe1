"""A function that refunds, and needs approval above 5,000 cents."""

import json

from tests.support import guests
from tests.support.checkouts import register
from tests.support.databases import sql

TOOL = "function__refund"
APPROVAL = {
    "when": "reads.order.data.cents > `5000`",
    "show": "{order: arguments.order, cents: reads.order.data.cents}",
    "expires_in": 3600,
}
FIELDS = {
    "reads": [
        {"kind": "record", "as": "order", "datastore": "orders", "key": "arguments.order"},
        {"kind": "record", "as": "till", "datastore": "tills", "key": "'main'"},
    ],
    "writes": ["tills", "orders"],
    "runs_as": "backend",
    "callers": ["backend", "persons"],
    "approval": APPROVAL,
}
PAY = {"datastore": "tills", "key": "main", "read": "till", "field": "refunds", "by": 1}
ORDERS = {"small": 500, "large": 50_000, "huge": 90_000}


async def set_up(shop, **fields):
    for name in ("orders", "tills"):
        await shop.datastores.create(name)
    for key, cents in ORDERS.items():
        await shop.records.put("orders", key, {"cents": cents})
    await shop.records.put("tills", "main", {"refunds": 0})
    return await register(shop, "refund", guests.puppet(), **FIELDS | fields)


def arguments(order="large", **more):
    """Each run that commits counts one refund."""
    return {"order": order, "add": PAY, **more}


async def refund(caller, order="large", **options):
    return await caller.call(TOOL, arguments(order), **options)


async def ask(caller, order="large", **options):
    """The id of the request."""
    call = await refund(caller, order, **options)
    assert call.error_code == "approval_required", call.text
    return call.approval_id


async def paid(shop):
    return (await shop.records.get("tills", "main")).data["refunds"]


async def log_in(runtime, keys):
    login = await runtime.accounts.login(keys.email, keys.password)
    return await (await runtime.resume(login.secret)).workspace(keys.workspace_id)


def events(database_url):
    rows = sql(database_url, "SELECT datastore, type, data FROM events ORDER BY sequence")
    return [(datastore, type, json.loads(data)) for datastore, type, data in rows]
