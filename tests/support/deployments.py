"""A project in numbered releases, none of whose parts works with those of another.

Run as a program, it deploys one and is killed at a given step of its storage.
"""

import os
import signal
import sys
from itertools import count

import trio

from greenroom.actors.housekeeping import SweepTuning
from tests.support import guests
from tests.support.checkouts import ANY
from tests.support.queries import put, query
from tests.support.seams import open_in, storage_that

SETTINGS = {"limits": {"scanned_records": 20}}  # So that a query fails without its index.


def function(name, result=None, *operations, **fields):
    document = result or {}
    if fields.keys() & {"reads", "writes"}:
        document = {"result": document, "operations": operations}
    return ANY | {"name": name, "module": guests.answering(document)} | fields


def release(number):
    """`sell` writes what no earlier release's schema takes, and queries by its index alone."""
    field, name = f"f{number % 2}", f"sell-{number}"
    fields = {
        "reads": [query("stock", where={field: {"eq": "`-1`"}})],
        "writes": ["sales", f"log-{number}"],
    }
    sale = put("sales", "last", {"release": number})
    return {
        "functions": [
            function(each, {"release": number}, sale, **fields) for each in ("sell", name)
        ],
        "datastores": {
            "sales": {"schema": {"properties": {"release": {"maximum": number}}}},
            "stock": {"indexes": [{"fields": [field]}]},
            f"log-{number}": {},
        },
        "toolsets": {
            "shop": {"tools": [{"type": "tool", "name": f"function__{name}", "alias": "buy"}]}
        },
        "agents": {"clerk": {"instructions": f"Release {number}."}},
        "webhooks": {"mail": {"url": f"https://mail.test/{number}", "datastore": "sales"}},
        "prune": True,
    }


async def deploy_and_die(url, number, step, nth):
    seen, deploying = count(1), []

    async def die_in_time(name, *_):
        is_ours = trio.lowlevel.current_task() in deploying
        if is_ours and name == step and next(seen) == int(nth):
            os.kill(os.getpid(), signal.SIGKILL)

    parts = {"storage": storage_that(after=die_in_time), "sweep": SweepTuning(rows=20)}
    async with open_in(url, settings=SETTINGS, **parts) as runtime:
        shop = await runtime.workspace()
        deploying.append(trio.lowlevel.current_task())
        await shop.deployments.apply(**release(int(number)))


if __name__ == "__main__":
    trio.run(deploy_and_die, *sys.argv[1:])
