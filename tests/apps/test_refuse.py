"""A function's own no, in each language, and what becomes of it in the engine."""

import pytest

from greenroom import GreenroomError, Refuse
from greenroom.runtime.errors import Refusal
from tests.support import timers
from tests.support.apps import deploy_app
from tests.support.sources import caller_of, choosing, register_source, source_in

SOLD_OUT = Refusal("sold_out", "None is left.")
REFUSING = {
    "python": [
        "raise greenroom.Refuse('sold_out', 'None is left.')",
        "from greenroom.app import Refuse; raise Refuse(code='sold_out', message='None is left.')",
        "raise SoldOut()",
    ],
    "javascript": [
        "call.refuse('sold_out', 'None is left.');",
        "const { refuse } = call; await null; refuse('sold_out', 'None is left.');",
        "(async () => { await null; call.refuse('sold_out', 'None is left.'); })(); return {};",
    ],
}
MISUSING = {
    "python": [
        "raise greenroom.Refuse('None is left.', 'sold_out')",
        "raise greenroom.Refuse('sold_out')",
        "raise greenroom.Refuse('sold_out', 'a\\0b')",
    ],
    "javascript": [
        "call.refuse('None is left.', 'sold_out');",
        "call.refuse('sold_out');",
        "call.refuse('sold_out', 'a\\0b');",
    ],
}
TOP = {
    "python": """
        import greenroom
        class SoldOut(greenroom.Refuse):
            def __init__(self):
                super().__init__("sold_out", "None is left.")
        """,
    "javascript": "",
}


@pytest.mark.parametrize("language", REFUSING)
async def test_a_manifests_function_refuses_and_writes_nothing(local_shop, language):
    await local_shop.datastores.create("stock")
    put = "call.put('stock', 'mug', {}); "
    refusing = [put + body for body in REFUSING[language]]
    source = choosing(language, refusing + MISUSING[language], TOP[language])
    call = await caller_of(local_shop, source, writes=["stock"])

    for body in refusing:
        answer = await call(case=body)
        assert (answer.status, answer.error_code) == ("failed", "refused"), answer.text
        assert (answer.refusal, answer.text, answer.result) == (SOLD_OUT, "None is left.", None)
    for body in MISUSING[language]:
        answer = await call(case=body)
        assert answer.error_code == "executor_failed" and not answer.refusal, body
    assert await local_shop.records.get("stock", "mug") is None


async def test_a_write_function_that_refuses_gives_its_message(local_shop):
    main = "export default (call) => call.refuse('negative', 'Stock cannot be negative.');"
    await register_source(local_shop, "guard", source_in("javascript", main))
    await local_shop.datastores.create("stock", write_function="guard")

    with pytest.raises(GreenroomError, match="said: Stock cannot be negative") as raised:
        await local_shop.records.put("stock", "mug", {"left": -1})
    assert raised.value.code == "validation_error"


async def test_the_journal_and_the_audit_tell_refusals_from_failures(shop):
    def version(code="call.arguments.code", message="'None is left.'"):
        main = f"""export default (call) => {{
            if (call.arguments.code) call.refuse({code}, {message});
            return {{ length: call.arguments.items.length }};
        }}"""
        return source_in("javascript", main)

    function = await register_source(shop, "sell", version(), journal_days=7)
    given = {"succeeded": {"items": []}, "failed": {}, "refused": {"code": "sold_out"}}
    ids = {name: (await shop.call("function__sell", each)).id for name, each in given.items()}

    async def listed(**filters):
        found = {call.id for call in (await shop.calls.list(**filters)).data}
        return [name for name, id in ids.items() if id in found]

    assert await listed() == [*ids]
    assert await listed(status="failed") == ["failed", "refused"]
    assert await listed(status="failed", refused=False) == ["failed"]
    assert await listed(function="sell", refused=True) == ["refused"]
    assert await listed(status="succeeded", refused=True) == []
    kept = await shop.calls.get(ids["refused"])
    for call in (kept, *(await shop.calls.list(refused=True)).data):
        assert (call.status, call.error_code) == ("failed", "refused")
    assert (kept.refusal, kept.text) == (SOLD_OUT, "None is left.")
    assert not (await shop.calls.get(ids["failed"])).refusal

    for outcome, id in ids.items():
        (entry,) = (await shop.audit.list(outcome=outcome)).data
        assert entry.detail["call_id"] == id
        assert "sold_out" not in repr(entry) and "None is left" not in repr(entry)
    totals = (await shop.audit.recent_calls())["sell"]
    assert (totals.failures, totals.refusals) == ({"executor_failed": 1}, 1)

    assert (await shop.functions.replay(function.id)).same == 3
    for source, after in (
        (version(code="'gone'"), Refusal("gone", "None is left.")),
        (version(message="''"), Refusal("sold_out", "")),
    ):
        fields = {"description": "Sells.", "parameters": {"type": "object"}}
        await shop.functions.create_version(function.id, source=source, **fields)
        (differs,) = (await shop.functions.replay(function.id)).calls
        assert (differs.id, differs.before, differs.after) == (kept.id, "refused", "refused")
        assert (differs.refusal_before, differs.refusal_after) == (SOLD_OUT, after)


TIMERS = '''
@dataclass
class Note:
    text: str

notes = app.datastore("notes", Note)

@app.mutation(internal=True)
def later(tx: Tx) -> None:
    tx.put(notes, "a", Note("Never stored"))
    raise Refuse("too_late", "It has been paid.")

@app.mutation(internal=True, cron="* * * * *")
def tick(tx: Tx) -> None:
    later(tx)

@app.mutation()
def begin(tx: Tx) -> None:
    """Sets a timer, once."""
    if tx.get(notes, "begun"):
        raise Refuse("begun", "It has begun.")
    tx.put(notes, "begun", Note(""))
    tx.schedule(later.bind(), after=timedelta(seconds=1))
'''


async def test_a_timer_that_refuses_is_over_and_a_cron_goes_on(local_shop, clock, caplog):
    shop = local_shop
    app = await deploy_app(shop, TIMERS)
    await shop.run(app.begin.bind())
    with pytest.raises(Refuse, match="It has begun"):
        await shop.run(app.begin.bind())

    for _ in range(2):
        due = max(timer.at for timer in await timers.listed(shop))
        (left,) = await timers.move(shop, clock, due)
        assert (left.function, left.status, left.attempts) == ("tick", "pending", 0)

    refused = (await shop.calls.list(refused=True)).data
    assert sorted(call.function for call in refused) == ["begin", "later", "tick", "tick"]
    assert await shop.records.get("notes", "a") is None
    assert "failed in attempt" not in caplog.text
    runs = shop._core.metrics.timer_runs.collect()[0].samples
    assert {sample.labels["outcome"] for sample in runs} == {"refused"}
    for function in (await shop.functions.list()).data:
        replay = await shop.functions.replay(function.id)
        assert replay.same and not (replay.different or replay.skipped)
