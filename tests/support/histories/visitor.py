"""A person who keeps a list of their own, and is now and then erased.

They wait for each answer before they go on, so what each must be is known without a search.
"""

import trio

from greenroom import GreenroomError
from tests.support.histories.checker import UNKNOWN
from tests.support.histories.transactions import Post

PERSON, PLACE = "visitor", "own/list"


async def visit(workload, turns):
    last = None
    for id in range(turns):
        if id % 3 == 2:
            await insist(workload, lambda door: door.subjects.erase(PERSON))
            last = None
            await trio.sleep(0.001)  # A request of the erasure's own microsecond is refused.
            continue
        post = Post(id, "append-own", [PLACE], {PLACE: 1})
        answer = await insist(
            workload,
            lambda door, post=post: post.send(door.for_person(PERSON), f"own-{post.id}"),
        )
        workload.tally["answered call"] += 1
        if answer["seen"] != {PLACE: last}:
            workload.violations.append(f"The visitor's last entry is {last}; a call saw {answer}")
        last = id


async def insist(workload, send):
    while True:
        try:
            return await send(workload.random.choice(workload.doors))
        except GreenroomError as error:
            if error.code not in ("unavailable", "overloaded", "outcome_unknown"):
                raise
            workload.tally[UNKNOWN] += error.code == "outcome_unknown"
        await trio.sleep(0.05)
