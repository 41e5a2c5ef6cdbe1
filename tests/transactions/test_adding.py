"""The operation `add`."""

import json

import pytest

from greenroom import GreenroomError
from tests.support import guests
from tests.support.checkouts import register, stock_shop, together
from tests.support.seams import open_in
from tests.support.sources import register_source, script

NEVER_NEGATIVE = {"properties": {"left": {"minimum": 0}}}


def add(by, field="left", key="MUG"):
    return {"op": "add", "datastore": "stock", "key": key, "field": field, "by": by}


async def stocked(shop, data, **fields):
    await shop.datastores.create("stock", **fields)
    await shop.records.put("stock", "MUG", data)


async def mug(shop):
    return (await shop.records.get("stock", "MUG")).data


async def test_it_changes_one_field_like_a_put(shop):
    index = {"fields": ["shelf.left"]}
    await stocked(shop, {"z": 1.5, "shelf": {"left": 4.0}}, indexes=[index], history_days=1)
    (result,) = (await shop.datastores.batch([add(-3, "shelf.left")])).operations
    record = await shop.records.get("stock", "MUG")
    assert json.dumps(record.data) == '{"z": 1.5, "shelf": {"left": 1}}'
    assert (result.op, result.key, result.etag, result.value) == ("add", "MUG", record.etag, 1)
    assert (await shop.records.query("stock", where={"shelf.left": {"eq": 1}})).data == [record]
    assert (await shop.records.history("stock", "MUG")).data[0].etag == record.etag
    assert (await shop.audit.list(event="record.put")).data[0].detail["revision"] == 2


async def test_stock_is_corrected_while_it_sells_on_another_server(shop, database_url):
    await stock_shop(shop, carts=40, mugs=40)
    async with open_in(database_url) as other:
        console = await other.workspace()
        sales = [shop.call("function__checkout", {"cart": f"k-{n}"}) for n in range(40)]
        outcomes = await together(*sales, *(console.datastores.batch([add(2)]) for _ in range(40)))
    assert not any(isinstance(each, GreenroomError) for each in outcomes)
    assert await mug(shop) == {"left": 80}


@pytest.mark.parametrize(
    "operation, says",
    [
        (add(-5), "less than the minimum"),
        (add(1, key="CUP"), "does not exist"),
        *(
            (add(1, field), "no whole number")
            for field in ("lft", "price", "name", "new", "left.x")
        ),
        (add(2**63 - 1), "64 bits"),
        *((add(by), "by is not valid") for by in (0.5, "1", True)),
    ],
)
async def test_what_cannot_be_added_is_refused(local_shop, operation, says):
    data = {"left": 4, "price": 8.5, "name": "4", "new": True}
    await stocked(local_shop, data, schema=NEVER_NEGATIVE)
    with pytest.raises(GreenroomError, match=says) as refusal:
        await local_shop.datastores.batch([operation])
    assert refusal.value.field.startswith("operations[0]") and await mug(local_shop) == data


async def test_a_batch_passes_the_write_function_and_a_function_does_not(local_shop):
    await stocked(local_shop, {"left": 4})
    step = "call.arguments.data.left - call.arguments.previous.left"
    await register_source(
        local_shop, "guard", script(f"{step} > 9 ? {{refuse: 'Too many.'}} : {{}}")
    )
    await local_shop.datastores.update("stock", write_function="guard")
    with pytest.raises(GreenroomError, match="Too many"):
        await local_shop.datastores.batch([add(10)])
    await local_shop.datastores.batch([add(9)])

    module = guests.answering({"result": {}, "operations": [add(100)]})
    fields = {"writes": ["stock"], "runs_as": "backend", "context": ["subject"]}
    await register(local_shop, "restock", module, **fields)
    for caller, told in ((local_shop, 113), (local_shop.for_person("ann"), None)):
        call = await caller.call("function__restock")
        assert json.loads(call.text)["operations"][0]["value"] == told
    assert await mug(local_shop) == {"left": 213}


async def test_a_key_that_may_not_read_the_record_cannot_probe_it(runtime, keys, shop):
    await stocked(shop, {"left": 4})
    blind = [{"effect": "deny", "resource": "record", "pattern": "stock/*", "actions": ["read"]}]
    master = await runtime.authenticate(keys.master_key)
    key = await master.keys.create(keys.workspace_id, "blind", role="member", policy=blind)
    with pytest.raises(GreenroomError, match="may not read"):
        await (await runtime.authenticate(key.secret)).datastores.batch([add(0)])
