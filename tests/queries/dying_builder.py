"""A process that declares indexes, and is killed in the middle of the sixth step of their build."""

import json
import os
import signal
import sys
from itertools import count

import trio

from greenroom.actors.housekeeping import SweepTuning
from tests.support.seams import open_in, storage_that


async def build(url, indexes):
    steps = count(1)

    async def die_in_time(step, *_):
        if step == "commit" and trio.lowlevel.current_task().name == "indexes" and next(steps) == 6:
            os.kill(os.getpid(), signal.SIGKILL)

    async with open_in(
        url, storage=storage_that(die_in_time), sweep=SweepTuning(rows=100)
    ) as opened:
        await (await opened.workspace()).datastores.update("d", indexes=json.loads(indexes))
        await trio.sleep(120)


if __name__ == "__main__":
    trio.run(build, *sys.argv[1:])
