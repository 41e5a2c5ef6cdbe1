"""One of everything that 0.2.0 added, and how to see that it is all still there and works."""

import msgspec
import trio

from tests.support.receivers import accept, receiving

HOLD_MS = 600_000
HOLD = f"""
def run(call):
    key = f"H-{{call.counter('holds', 'holds')}}"
    call.put("holds", key, {{"title": "Blue mug", "day": call.context["today"]}})
    call.schedule("holds", key, "release", {{"hold": key}}, after_ms={HOLD_MS})
    call.emit("holds", "held", {{"hold": key}})
    print("Holding", key)
    return {{"hold": key, "before": call.reads["mugs"]["count"]}}
"""
RELEASE = """export default (call: Call) => {
  call.delete("holds", call.arguments.hold as string);
  return {};
};"""
REFUND = """export default (call) => {
  call.put("holds", "refund", { cents: 900 });
  return { cents: 900 };
};"""


async def until(condition):
    with trio.fail_after(60):
        while not await condition():
            await trio.sleep(0.02)


def function(name, language, text, **fields):
    entry = {"python": "main.py", "typescript": "main.ts", "javascript": "main.js"}[language]
    source = {"language": language, "entry": entry, "files": {entry: text}}
    usual = {"description": "For a release.", "parameters": {"type": "object"}, "writes": ["holds"]}
    return usual | {"name": name, "source": source, "runs_as": "backend"} | fields


async def install(shop):
    """The runtime must let webhooks reach loopback."""
    indexes = [{"fields": ["day", "title"]}, {"words": "title"}]
    await shop.datastores.create("holds", indexes=indexes, history_days=30)
    query = {"where": {"title": {"words": "'mug'"}}, "count": True}
    reads = [
        {"kind": "counter", "as": "number", "datastore": "holds", "counter": "'holds'"},
        {"kind": "query", "as": "mugs", "datastore": "holds", **query},
    ]
    options = {"context": ["today"], "time_zone": "Europe/Oslo", "check_formats": True}
    options |= {"show_operations": False, "schedules": ["release"], "journal_days": 7}
    options |= {"callers": ["backend", "persons"]}
    for fields in (
        function("release", "typescript", RELEASE, internal=True),
        function("yearly", "javascript", REFUND, internal=True, cron="0 3 1 7 *"),
        function("refund", "javascript", REFUND, approval={"show": "result"}),
        function("hold", "python", HOLD, reads=reads, **options),
    ):
        await shop.functions.create(**fields)

    async def is_delivered():
        return (await shop.webhooks.deliveries("mail", status="delivered")).data

    async with receiving(accept) as receiver:
        await shop.webhooks.create("mail", receiver.url, "holds", types=["held"])
        await shop.for_person("ann").call("function__hold", idempotency_key="first")
        await until(is_delivered)
        await shop.webhooks.update("mail", enabled=False)
    assert (await shop.call("function__refund")).approval_id


async def shown(shop):
    """What an export leaves out."""
    [call] = (await shop.calls.list(function="hold")).data
    return msgspec.to_builtins(
        {
            "call": await shop.calls.get(call.id),
            "history": (await shop.records.history("holds", "H-1")).data,
            "approvals": (await shop.approvals.list()).data,
            "webhooks": (await shop.webhooks.list()).data,
            "deliveries": (await shop.webhooks.deliveries("mail")).data,
        }
    )


async def assert_goes_on(shop, clock):
    async def is_released():
        return not (await shop.records.query("holds", where={"$key": {"eq": "H-1"}})).data

    assert (await shop.call("function__hold")).result == {"hold": "H-2", "before": 1}
    events = (await shop.events.list("holds")).data
    assert [event.data["hold"] for event in events if event.type == "held"] == ["H-1", "H-2"]
    clock.at_ms += HOLD_MS
    await until(is_released)
