"""A runtime that stops itself with SIGSTOP while its wave holds locks: python -m … DATABASE

Its first wave is overtaken, so that the second locks first. It prints what came of its call.
"""

import os
import signal
import sys

import trio

from tests.support.checkouts import together
from tests.support.seams import open_in, storage_that


async def main(url):
    steps = []

    async def interfere(step, *_):
        if not trio.lowlevel.current_task().name.startswith("Address"):
            return
        steps.append(step)
        if step == "commit_alone":
            await rival.call("function__tally")
        if step == "run" and steps.count("run") == 1:
            print(f"frozen after {steps.count('commit_alone')}", flush=True)
            os.kill(os.getpid(), signal.SIGSTOP)

    async with open_in(url) as other, open_in(url, storage=storage_that(interfere)) as runtime:
        rival = await other.workspace()
        [answer] = await together((await runtime.workspace()).call("function__tally"))
        print(getattr(answer, "code", "succeeded"))


if __name__ == "__main__":
    trio.run(main, sys.argv[1])
