"""Functions that query, and datastores to query."""

import trio

from tests.support import guests
from tests.support.checkouts import register
from tests.support.databases import sql


def query(datastore, alias="found", **fields):
    return {"kind": "query", "as": alias, "datastore": datastore, **fields}


def put(datastore, key, data):
    return {"op": "put", "datastore": datastore, "key": key, "data": data}


async def store(handle, datastore, records):
    puts = [put(datastore, key, data) for key, data in records.items()]
    for start in range(0, len(puts), 250):
        await handle.datastores.batch(puts[start : start + 250])


async def register_puppet(shop, name, *reads, **fields):
    """Its result has its reads, and it returns the operations that it is given."""
    return await register(shop, name, guests.puppet(), reads=list(reads), **fields)


async def register_booking(shop, name="book", **fields):
    """It applies its operations unless another booking of the room overlaps."""
    where = {
        "room": {"eq": "arguments.room"},
        "from": {"lt": "arguments.until"},
        "until": {"gt": "arguments.from"},
    }
    clash = {"kind": "record", "as": "clash", "datastore": "bookings"}
    clash["key"] = "reads.found.records[0].key"
    found = query("bookings", where=where, limit=1)
    fields = {"writes": ["bookings"], "runs_as": "backend"} | fields
    return await register_puppet(shop, name, found, clash, **fields)


def booking(key, room, first, until):
    stay = {"room": room, "from": first, "until": until}
    return stay | {"unless": "clash", "operations": [put("bookings", key, stay)]}


async def until_ready(shop, datastore):
    with trio.fail_after(60):
        while not (await shop.datastores.get(datastore)).indexes_ready:
            await trio.sleep(0.01)


def keys_of(page):
    return [record.key for record in page.data]


def stored_entries(url, datastore):
    """By what each index is, since its number depends on the datastore's history."""
    return sorted(
        sql(
            url,
            "SELECT i.declared, e.holder, e.entry, e.key_at FROM index_entries e "
            "LEFT JOIN indexes i USING (workspace_id, datastore, number) "
            f"WHERE e.datastore = '{datastore}'",
        ),
        key=repr,
    )
