"""A function reads what its caller cannot, so the text of a failure quotes no stored value."""

import pytest

from greenroom import GreenroomError
from tests.support import guests
from tests.support.sources import choosing, register_source, source_in

IBAN = "NO9386011117947"
DUTCH = {"type": "object", "properties": {"iban": {"type": "string", "pattern": "^NL"}}}
BOB = {"kind": "record", "as": "bob", "datastore": "customers", "key": "'bob'"}
TOOL = "function__pay"
CASES = {
    "call.put('payouts', 'p', bob(call)); return {};": "operations[0]",
    "return bob(call);": "output_schema",
    "call.schedule('payouts', 'p', 'later', bob(call), {after_ms: 1}); return {};": "'later'",
    "call.operations.push({op: 'delete', datastore: 'payouts', key: 'p', [bob(call).iban]: 1});"
    " return {};": "operations[0]",
    "return {[bob(call).iban]: '\\0'};": "JSON",
}


@pytest.fixture
def database_url(sqlite_url):
    return sqlite_url


@pytest.fixture
async def shop(shop, keys):
    await shop.datastores.create("customers")
    await shop.records.put("customers", "bob", {"iban": IBAN})
    await shop.datastores.create("payouts", schema=DUTCH, open_to_persons=True)
    return shop


async def test_only_a_full_admin_and_the_journal_get_the_value(shop):
    await shop.functions.create(
        "later", description="Later.", parameters=DUTCH, module=guests.echo(), internal=True
    )
    await register_source(
        shop,
        "pay",
        choosing("javascript", CASES, top="const bob = (call) => call.reads.bob.data;"),
        runs_as="backend",
        context=["subject"],
        reads=[BOB],
        writes=["payouts"],
        schedules=["later"],
        output_schema=DUTCH,
        journal_days=1,
    )
    for case, named in CASES.items():
        visitors = await shop.for_person("ann").call(TOOL, {"case": case})
        models = await shop.tools.call(name=TOOL, arguments={"case": case}, listed_only=True)
        for call in (visitors, models):
            assert call.error_code and named in call.text and IBAN not in call.text
            assert IBAN in (await shop.calls.get(call.id)).text
        assert IBAN in (await shop.call(TOOL, {"case": case})).text
    first = await shop.for_person("ann").call(TOOL, {"case": next(iter(CASES))})
    assert "pattern at #/properties/iban/pattern" in first.text


@pytest.mark.parametrize("output_schema", [None, {"properties": {"data": DUTCH}}])
async def test_a_write_function_gives_away_nothing_that_it_read(shop, output_schema):
    source = source_in("javascript", "export default (call) => ({data: call.reads.bob.data});")
    await register_source(shop, "fill", source, reads=[BOB], output_schema=output_schema)
    await shop.datastores.update("payouts", write_function="fill")
    ann, put = shop.for_person("ann"), {"op": "put", "datastore": "payouts", "key": "p", "data": {}}
    for write in (ann.records.put("payouts", "p", {}), ann.datastores.batch([put])):
        with pytest.raises(GreenroomError, match="iban/pattern") as refusal:
            await write
        assert IBAN not in str(refusal.value)
    with pytest.raises(GreenroomError, match=IBAN):
        await shop.records.put("payouts", "p", {})


async def test_a_write_function_gives_away_no_previous_record(runtime, keys, shop):
    parameters = {"type": "object", "properties": {"previous": DUTCH}}
    module = guests.answering({})
    await shop.functions.create("guard", description="No.", parameters=parameters, module=module)
    await shop.datastores.update("customers", write_function="guard")
    blind = [{"effect": "deny", "resource": "record", "pattern": "*", "actions": ["read"]}]
    master = await runtime.authenticate(keys.master_key)
    key = await master.keys.create(keys.workspace_id, "blind", role="member", policy=blind)
    with pytest.raises(GreenroomError, match="iban/pattern") as refusal:
        await (await runtime.authenticate(key.secret)).records.put("customers", "bob", {})
    assert IBAN not in str(refusal.value)


async def test_callers_are_still_told_what_is_wrong_with_their_own_data(shop):
    with pytest.raises(GreenroomError, match="DE89"):
        await shop.for_person("ann").records.put("payouts", "p", {"iban": "DE89"})
