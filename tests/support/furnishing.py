"""A workspace with some of everything, and short ways to export and import one."""

import json

from tests.support import guests
from tests.support.access import VERBS
from tests.support.checkouts import ANY, register, register_tally
from tests.support.remembering import INJECTION, bound, remember, version

AWKWARD = {"z": [1.0, 1e300, 2**70, None], "a": 'é\u2028😀\n"\\', "": {}}
REJECTED, PENDING = "Ann owes the shop money.", "Count the shelves twice."


async def furnish(shop, owner, issuer):
    """Some of everything, in every state. Returns the ids of the procedures by name."""
    await register_tally(shop)
    await shop.call("function__tally")
    guard = await register(shop, "guard", guests.answering({"n": 1}))
    await shop.functions.create_version(
        guard.id, module=guests.answering({"n": 2}), activate=False, **ANY
    )
    await shop.datastores.create("guarded", write_function="guard", schema={"type": "object"})
    await shop.datastores.create("notes", open_to_persons=True, description="Of all kinds.")
    await shop.for_person("ann").records.put("notes", "mine", {"by": "ann"})
    await shop.records.put("notes", "a/ü b", AWKWARD)
    await shop.toolsets.create("till", [{"type": "tool", "name": "function__tally"}])
    await shop.agents.create("clerk", tools=[{"type": "toolset", "name": "till"}], model="small")

    texts = ("Ann likes tea.", "Ann lives in Leeds.", REJECTED, INJECTION, f"{INJECTION} Quoted.")
    await remember(shop, *texts)
    tea, town, rejected, _, quoted = [item.record.id for item in (await owner.review.list()).data]
    await shop.memories.update(town, INJECTION + " Again.")
    await owner.memories.update(town, "Ann lives in York.")
    await owner.review.approve([version(tea), version(quoted)])
    await owner.review.reject([version(rejected)])

    bot = await issuer.handle(**bound("agent", "bot"), verbs=VERBS)
    ids = {}
    for name, content in (("restock", "Count the shelves."), ("bad", INJECTION), ("old", "Wait.")):
        made = await bot.procedures.create(
            name=name, description="How to.", content=content, visibility="team"
        )
        ids[name] = made.procedure_id
    await owner.procedure_review.approve([{"procedure_id": ids["restock"], "version": 1}])
    await bot.procedures.update(ids["restock"], content=PENDING)
    await bot.procedures.retire(ids["old"], reason="Done with.")
    return ids


async def written(write, *arguments):
    pieces = []

    async def send(piece):
        pieces.append(piece)

    await write(*arguments, send)
    return b"".join(pieces)


async def load(runtime, content, workspace="default", size=100_003, **settings):
    class Pieces:
        starts = iter(range(0, len(content), size))

        def __aiter__(self):
            return self

        async def __anext__(self):
            for start in self.starts:
                return content[start : start + size]
            raise StopAsyncIteration

    return await runtime.import_workspace(workspace, Pieces(), **settings)


def lines_of(content, type=None):
    lines = map(json.loads, content.splitlines())
    return [line for line in lines if type in (None, line["type"])]
