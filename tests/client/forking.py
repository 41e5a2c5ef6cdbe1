"""A web application that makes its client on import and then forks, as `gunicorn --preload` does.

It prints the exit status of each worker, and then the parent's own count of wrong answers.
"""

import asyncio
import os
import sys
import traceback

import trio

import greenroom
from greenroom.client.drivers import finish

kind = sys.argv[1]
shop = (greenroom.connect if kind == "blocking" else greenroom.connect_async)(deadline=10)
ada = shop.for_person("ada")
loop = asyncio.new_event_loop()


async def done(answer):
    return answer if kind == "blocking" else await answer


async def wrong_answers(person, rounds=15):
    wrong = 0
    for _ in range(rounds):
        for name, client in ((person, shop.for_person(person)), ("ada", ada)):
            call = await done(client.call("function__echo"))
            wrong += call.result["context"]["subject"] != name
    return wrong


async def work(person):
    wrong = await wrong_answers(person)
    await done(shop.close() if kind == "blocking" else shop.aclose())
    return wrong


def run(function, person):
    if kind == "trio":
        return trio.run(function, person)
    return (finish if kind == "blocking" else loop.run_until_complete)(function(person))


assert run(wrong_answers, "parent") == 0
workers = []
for number in range(3):
    if (pid := os.fork()) == 0:
        try:
            loop = asyncio.new_event_loop()
            os._exit(run(work, f"worker-{number}"))
        finally:
            traceback.print_exc()
            os._exit(99)
    workers.append(pid)
statuses = [os.waitstatus_to_exitcode(os.waitpid(pid, 0)[1]) for pid in workers]
print(*statuses, run(work, "parent"))
