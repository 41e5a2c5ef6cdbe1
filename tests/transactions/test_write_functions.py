"""Functions that stand between direct writes and a datastore's records."""

from tests.support import guests
from tests.support.datastores import NEEDS_LEFT, contents, count, delete, fill, next_number, put
from tests.support.functions import add_version, apply, read, register, relay, rewrapping
from tests.support.refusals import refused

PASSES = guests.answering({})
REFUSES = guests.answering({"refuse": "Closed for stocktaking."})


async def guard(shop, module, **fields):
    """Gives the datastore `d` this write function."""
    function = await register(shop, "guard", module, **fields)
    await shop.datastores.update("d", write_function="guard")
    return function


async def test_it_gets_the_key_the_data_and_the_earlier_data_and_may_replace_the_data(shop):
    await fill(shop, d={"old": {"n": 1}})
    await guard(shop, rewrapping(b'{"data":', b"", skip=len('{"arguments":')))
    stored = await shop.records.put("d", "old", {"n": 2})
    await shop.datastores.batch([count("d"), put("d", {"operation": 0, "prefix": "O-"}, {"n": 3})])
    assert stored.data == {"key": "old", "data": {"n": 2}, "previous": {"n": 1}}
    assert await contents(shop, "d") == {
        "O-1": {"key": "O-1", "data": {"n": 3}, "previous": None},
        "old": stored.data,
    }


async def test_a_delete_arrives_with_null_data(local_shop):
    await fill(local_shop, d={"k": {"n": 1}, "other": {"n": 2}})
    only = {"type": "object", "const": {"key": "k", "data": None, "previous": {"n": 1}}}
    await guard(local_shop, PASSES, parameters=only)
    with refused("validation_error", saying="invalid_arguments"):
        await local_shop.records.delete("d", "other")
    await local_shop.records.delete("d", "k")
    assert await contents(local_shop, "d") == {"other": {"n": 2}}


async def test_an_empty_answer_passes_the_write_untouched_and_is_not_a_call(local_shop):
    await fill(local_shop, d={})
    await guard(local_shop, PASSES)
    await local_shop.records.put("d", "k", {"z": 2.0, "a": 1})
    assert repr(await contents(local_shop, "d")) == "{'k': {'z': 2.0, 'a': 1}}"
    assert (await local_shop.audit.list(event="function.called")).data == []
    assert (await local_shop.usage.list()).data == []


async def test_a_refusal_stops_every_direct_write_but_not_another_function(shop):
    await fill(shop, d={"k": {}}, free={})
    await guard(shop, REFUSES)
    for method, *arguments in (shop.records.put, "new", {}), (shop.records.delete, "k"):
        with refused("validation_error", saying="Closed for stocktaking."):
            await method("d", *arguments)
    for operation in put("d", "new", {}), delete("d", "k"):
        with refused("validation_error", "operations[2]", "Closed for stocktaking."):
            await shop.datastores.batch([count("d"), put("free", "k", {}), operation])
    assert (await contents(shop, "free"), await next_number(shop, "d")) == ({}, 1)
    await register(shop, "relay", relay(), writes=["d"])
    await apply(shop, put("d", "new", {}))
    assert await contents(shop, "d") == {"k": {}, "new": {}}
    await shop.datastores.update("d", write_function=None)
    await shop.records.delete("d", "k")


async def test_a_write_fails_when_its_function_fails_or_makes_no_sense(local_shop):
    await fill(local_shop, d={})
    function = await guard(local_shop, PASSES)
    reads = {"reads": [read("r", "d", key="arguments.key")]}
    senseless = {"data": 1}, {"refuse": True}, {"refused": "typo"}, {"data": {}, "note": 1}
    for module, fields, words in [
        (guests.command("unreachable"), {}, "trapped"),
        (guests.spinner(), {"fuel_limit": 100}, "out_of_fuel"),
        (guests.exiting(1), {}, "executor_failed"),
        (guests.printing(b"[]"), {}, "invalid_output"),
        (guests.answering({"data": {}, "refuse": "both"}), {}, "both"),
        (guests.answering({"result": {}, "operations": [count("d")]}), reads, "operations"),
        *((guests.answering(answer), {}, "must answer") for answer in senseless),
    ]:
        await add_version(local_shop, function, module, **fields)
        with refused("validation_error", saying=words):
            await local_shop.records.put("d", "k", {})
    assert await contents(local_shop, "d") == {}


async def test_writes_follow_the_live_version_and_fail_while_it_is_disabled(shop):
    await fill(shop, d={})
    function = await guard(shop, PASSES)
    await add_version(shop, function, REFUSES, activate=False)
    await shop.records.put("d", "k", {"n": 1})
    for change, words in [
        ({"live_version": 2}, "stocktaking"),
        ({"live_version": 1, "enabled": False}, "disabled"),
    ]:
        await shop.functions.update(function.id, **change)
        with refused("validation_error", saying=words):
            await shop.records.put("d", "k", {"n": 2})
    await shop.functions.update(function.id, enabled=True)
    assert (await shop.records.put("d", "k", {"n": 3})).revision == 2


async def test_the_schema_judges_what_the_function_returns(local_shop):
    await fill(local_shop, d={})
    await local_shop.datastores.update("d", schema=NEEDS_LEFT)
    function = await guard(local_shop, guests.answering({"data": {"left": 0}}))
    assert (await local_shop.records.put("d", "k", {})).data == {"left": 0}
    with refused("validation_error", saying="must answer"):
        await local_shop.records.delete("d", "k")
    await add_version(local_shop, function, guests.answering({"data": {}}))
    with refused("validation_error", saying="left"):
        await local_shop.records.put("d", "k", {"left": 1})


async def test_its_reads_see_the_present_and_the_batch_so_far(shop):
    await fill(shop, d={}, prices={"MUG": {"cents": 850}})
    reads = [read("price", "prices", key="arguments.data.sku")]
    await guard(shop, rewrapping(b'{"result":{"data":', b"}}"), reads=reads)
    line = {"sku": "MUG"}
    await shop.datastores.batch(
        [put("d", "a", line), put("prices", "MUG", {"cents": 900}), put("d", "b", line)]
    )
    await shop.records.put("prices", "MUG", {"cents": 950})
    await shop.records.put("d", "c", line)
    lines = (await contents(shop, "d")).values()
    assert [line["reads"]["price"]["data"]["cents"] for line in lines] == [850, 900, 950]


async def test_an_attached_function_can_neither_gain_writes_nor_be_deleted(shop):
    await fill(shop, d={})
    function = await register(shop, "guard", PASSES, writes=["other"])
    for name in "guard", "absent":
        with refused("validation_error", "write_function", name):
            await shop.datastores.create("e", write_function=name)
    await add_version(shop, function, PASSES)
    await shop.datastores.update("d", write_function="guard")
    for activate in True, False:
        with refused("in_use", saying="'d'"):
            await add_version(shop, function, PASSES, writes=["other"], activate=activate)
    with refused("in_use", saying="'d'"):
        await shop.functions.update(function.id, live_version=1)
    with refused("in_use", saying="'d'"):
        await shop.functions.delete(function.id)
    await shop.datastores.delete("d")
    await shop.functions.delete(function.id)
    assert (await shop.functions.list()).data == []
