"""By every door, a large document is worked on off the loop, and a small one visits no thread."""

import json
import sys
from contextlib import contextmanager

import pytest
import trio
import trio.testing
from mcp import MCPError

from greenroom.actors.offloader import Offloader
from greenroom.runtime.documents import canonical, canonical_as_written, cleaned, parse
from greenroom.runtime.weights import HEAVY, LIGHT, weight_of
from greenroom.storage.engine.waiting import Threads
from tests.support.access import refusal
from tests.support.checkouts import register
from tests.support.guests import answering, echo
from tests.support.marks import sqlite_only
from tests.support.mcp_clients import over_http
from tests.support.remembering import opened
from tests.support.servers import client, serving
from tests.support.upstream import says, scripted_upstream

LARGE = {"items": [[n, None, {"b": 0.5, "a": "æ"}] for n in range(HEAVY // 4)]}
SMALL = {"items": LARGE["items"][:3]}


@contextmanager
def on_the_loop():
    """Yields the names of the functions that were given anything large in this thread."""
    watched = {each.__code__ for each in (parse, cleaned, canonical, canonical_as_written)}
    seen = set()

    def note(frame, event, _):
        if event == "call" and frame.f_code in watched:
            given = frame.f_locals[frame.f_code.co_varnames[0]]
            if len(given if isinstance(given, bytes) else repr(given)) > 400:
                seen.add(frame.f_code.co_name)

    sys.setprofile(note)
    try:
        yield seen
    finally:
        sys.setprofile(None)


async def test_no_door_checks_large_arguments_on_the_loop(sqlite_url):
    def model(request):
        is_first = request["messages"][-1]["role"] == "user"
        return says(calls=[("function__f", LARGE)]) if is_first else "Done."

    async with (
        scripted_upstream(model) as upstream,
        opened(sqlite_url, upstream) as runtime,
        serving(runtime) as url,
        client(url, key := (await runtime.init()).api_key) as api,
        over_http(url, key) as mcp,
    ):
        shop = await runtime.workspace()
        await register(shop, "f", answering({}))
        calls = [{"name": "function__f", "arguments": {"items": LARGE["items"][:20]}}] * 50
        turn = {"messages": [{"role": "user"}], "tools": [{"type": "tool", "name": "function__f"}]}
        with on_the_loop() as seen:
            assert (await shop.call("function__f", LARGE)).result == {}
            assert (await shop.call("memory__search", LARGE)).error_code == "invalid_arguments"
            assert not any(call.error_code for call in (await shop.tools.call_many(calls)).data)
            answer = await api.post("/tools/function__f/call", json={"arguments": LARGE})
            assert answer.json()["status"] == "succeeded"
            answer = await api.post("/tools/calls", json={"calls": calls})
            assert {call["status"] for call in answer.json()["data"]} == {"succeeded"}
            assert (await mcp.call_tool("function__f", LARGE)).structured_content == {}
            [run] = (await shop.chat.complete(**turn, metadata=LARGE))["tool_runs"]
            assert run["status"] == "succeeded"
        assert not seen

        with on_the_loop() as seen:
            await api.post("/tools/function__f/call", json={"arguments": calls[0]["arguments"]})
        assert seen == {"parse", "cleaned", "canonical_as_written"}


@sqlite_only
@pytest.mark.parametrize("mode", ["auto", "legacy"])
async def test_mcp_answers_a_large_call_as_it_does_a_small_one(mode, url, keys, shop):
    await register(shop, "echo", echo())
    async with over_http(url, keys.api_key, mode) as session:
        for arguments in (SMALL, {"items": LARGE["items"][:300]}):
            once = {"greenroom/idempotency-key": str(len(arguments["items"]))}
            said = await session.call_tool("function__echo", arguments, meta=once)
            assert said.structured_content == {"arguments": arguments}
            assert json.loads(said.content[0].text) == said.structured_content
            other = await session.call_tool("function__echo", arguments | {"a": 1}, meta=once)
            assert "idempotency_conflict" in other.content[0].text
            unfit = await session.call_tool("function__echo", arguments | {"a": "\0"})
            assert unfit.is_error and "arguments.a holds a NUL" in unfit.content[0].text
            with pytest.raises(MCPError, match="no tool"):
                await session.call_tool("function__absent", arguments)


async def test_a_document_that_holds_itself_is_weighed_and_refused(local_shop):
    endless = {}
    endless["self"] = endless
    assert weight_of(endless) > HEAVY
    assert await refusal(local_shop.call("memory__search", endless)) == "validation_error"


def test_a_large_text_is_parsed_as_a_small_one():
    item = b'{"a":-0,"b":1e2,"c":12345678901234567890123,"d":9007199254740993.0,"a":{}}'
    assert repr(parse(b"[%s]" % b",".join([item] * HEAVY), "It")[-1]) == repr(parse(item, "It"))


async def test_heavy_documents_take_turns_and_lighter_ones_pass_them():
    release, done = trio.Event(), []

    class Held(Threads):
        async def run(self, work, name):
            if name.startswith("heavy"):
                await release.wait()
            work(name)

    offloader = Offloader(Held("a check", 4))
    async with trio.open_nursery() as nursery:
        for owner in "aaaab":
            nursery.start_soon(offloader.run, HEAVY + 1, owner, done.append, f"heavy {owner}")
            await trio.testing.wait_all_tasks_blocked()
        await offloader.run(LIGHT + 1, "a", done.append, "lighter")
        release.set()
    assert done == ["lighter", "heavy a", "heavy a", "heavy b", "heavy a", "heavy a"]
