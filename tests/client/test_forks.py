"""A client that was made, and used, before its process forked."""

import os
import sys

import pytest
import trio

from tests.support.checkouts import register
from tests.support.databases import sql
from tests.support.guests import echo

IDS = """
import os
from greenroom.runtime import ids
ids.now_ms = lambda: 1  # The fork comes within one millisecond.
ids.new_id("call")
child = os.fork()
os.write(1, f"{ids.new_id('call')} {ids.new_request_id()} {ids.new_token()} ".encode())
if child:
    os.wait()
"""


@pytest.mark.parametrize("kind", ["blocking", "asyncio", "trio"])
async def test_each_process_has_its_own_connections_and_tokens(kind, url, keys, shop, database_url):
    await register(shop, "echo", echo(), context=["subject"])
    variables = os.environ | {"GREENROOM_URL": url, "GREENROOM_KEY": keys.api_key}
    command = [sys.executable, "-m", "tests.client.forking", kind]
    done = await trio.run_process(command, env=variables, capture_stdout=True)
    assert done.stdout.split() == [b"0"] * 4
    assert sql(database_url, "SELECT count(*) FROM subject_tokens") == [(8,)]


async def test_ids_differ_on_the_two_sides_of_a_fork():
    done = await trio.run_process([sys.executable, "-c", IDS], capture_stdout=True)
    assert len(set(done.stdout.split())) == 6
