"""An app, whose functions read as they go, and the transactions that call them.

A *walk* reads lists in three datastores, and each list says which one it reads next. A *claim* adds
a ticket to a queue, and then queries the queue for the ticket's place.
"""

from contextlib import suppress
from dataclasses import dataclass

import trio

from greenroom import GreenroomError
from greenroom.runtime.calls.app_invocation import MISSES_BEFORE_WAITING
from tests.support.apps import app_source
from tests.support.histories.transactions import last_id

BY_APP = ("walk", "walk", "walk", "claim", "claim")
TRAIL = [f"{datastore}/{key}" for key in "abcdefgh" for datastore in ("red", "green", "blue")]
QUEUES = 2
LONG_WALK = 16  # Steps. More than a function's hints can foresee.

APP = '''
@dataclass
class Entries:
    entries: list[list[int]]


@dataclass
class Ticket:
    id: int
    queue: int
    place: int


lists = {name: app.datastore(name, Entries) for name in ("red", "green", "blue")}
tickets = app.datastore("tickets", Ticket, indexes=INDEXES)


def entries_at(tx, place, is_stubborn):
    datastore, key = place.split("/")
    try:
        record = tx.get(lists[datastore], key)
    except BaseException:
        if not is_stubborn:
            raise
        record = None
    return record.entries if record else []


def follow(tx, id, steps, is_stubborn):
    left, last, seen = list(TRAIL), id, []
    for _ in range(steps):
        place = left.pop(last % 4)
        entries = entries_at(tx, place, is_stubborn)
        last = entries[-1][0] if entries else 0
        seen.append([place, last])
    return seen


@app.query()
def scout(tx: ReadTx, id: int, steps: int, is_stubborn: bool) -> list[Any]:
    """Gives the places of a walk, each with its last id."""
    return follow(tx, id, steps, is_stubborn)


@app.mutation()
def walk(tx: Tx, id: int, steps: int, is_stubborn: bool) -> list[Any]:
    """The same, and it appends to the second of them."""
    seen = follow(tx, id, steps, is_stubborn)
    place = seen[:2][-1][0]
    datastore, key = place.split("/")
    tx.put(lists[datastore], key, Entries([*entries_at(tx, place, is_stubborn), [id, 1]]))
    return seen


@app.mutation()
def claim(tx: Tx, id: int, queue: int) -> list[int]:
    """Joins a queue, and gives the ids of its last two tickets."""
    key = f"t-{1_000_000 - id}"  # A new key comes first, where an index's build has passed.
    tx.insert(tickets, key, Ticket(id, queue, 0))
    waiting = tickets.where(lambda t: t.queue == queue)
    tx.put(tickets, key, Ticket(id, queue, tx.count(waiting)))
    last = tx.find(waiting.order_by(lambda t: t.place, descending=True), limit=2)
    return [ticket.data.id for ticket in last]
'''
# They differ in their indexes. A deploy of another one also makes new versions of all functions.
EDITIONS = [
    app_source(f"TRAIL, INDEXES = {TRAIL}, {indexes}\n{APP}")
    for indexes in ([], [["queue", "place"]], [["queue"]])
]


async def set_up_app(shop):
    await shop.deployments.apply(app=EDITIONS[0])


async def redeploy(workload):
    random = workload.random
    for edition in random.sample(EDITIONS[1:], random.randint(1, 2)):
        await trio.sleep(random.expovariate(3))
        for _ in range(8):  # A deploy has many steps, and each can meet a fault.
            with suppress(GreenroomError):
                deployment = await random.choice(workload.doors).deployments.apply(app=edition)
                workload.tally["app redeployed"] += bool(deployment.changes)
                break


async def _call(door, function, arguments, key):
    call = await door.call(f"function__{function}", arguments, idempotency_key=key)
    assert call.error_code is None, call.text
    return call


@dataclass
class Walk:
    id: int
    steps: int
    appends: bool
    is_stubborn: bool  # It catches the stop at a missing record, and goes on as if it were absent.
    has_missed_often = False

    def apply(self, read):
        left, last, seen = list(TRAIL), self.id, []
        for _ in range(self.steps):
            place = left.pop(last % 4)
            last = last_id(read(place)) or 0
            seen.append([place, last])
        return seen, {seen[:2][-1][0]: [self.id, 1]} if self.appends else {}

    async def send(self, door, key):
        arguments = {"id": self.id, "steps": self.steps, "is_stubborn": self.is_stubborn}
        call = await _call(door, "walk" if self.appends else "scout", arguments, key)
        self.has_missed_often = call.runs > MISSES_BEFORE_WAITING
        return call.result["value"]


@dataclass
class Claim:
    id: int
    queue: int

    def apply(self, read):
        place = f"queue/{self.queue}"
        earlier = [id for id, _ in read(place)]
        return [self.id, *earlier[-1:]], {place: [self.id, len(earlier) + 1]}

    async def send(self, door, key):
        call = await _call(door, "claim", {"id": self.id, "queue": self.queue}, key)
        return call.result["value"]


def queues_of(records):
    final = {f"queue/{queue}": [] for queue in range(QUEUES)}
    for ticket in sorted((record.data for record in records), key=lambda each: each["place"]):
        final[f"queue/{ticket['queue']}"].append([ticket["id"], ticket["place"]])
    return final
