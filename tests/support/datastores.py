"""Short ways to write operations, and to fill and read datastores."""

NEEDS_LEFT = {"type": "object", "required": ["left"]}


def put(datastore, key, data, **conditions):
    where = {"key": key} if isinstance(key, str) else {"key_from": key}
    return {"op": "put", "datastore": datastore, **where, "data": data, **conditions}


def delete(datastore, key, **conditions):
    return {"op": "delete", "datastore": datastore, "key": key, **conditions}


def count(datastore, counter="n"):
    return {"op": "counter", "datastore": datastore, "counter": counter}


async def fill(shop, **datastores):
    for name, records in datastores.items():
        await shop.datastores.create(name)
        await shop.datastores.batch([put(name, key, data) for key, data in records.items()])


async def contents(shop, datastore):
    return {r.key: r.data for r in (await shop.records.list(datastore, limit=200)).data}


async def next_number(shop, datastore):
    return (await shop.datastores.batch([count(datastore)])).operations[0].value


def peek(counter="'n'", alias="number", datastore="orders"):
    return {"kind": "counter", "as": alias, "datastore": datastore, "counter": counter}
