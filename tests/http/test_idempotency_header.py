"""The header Idempotency-Key, on the routes where a repeat would do something twice."""

import pytest

from tests.support.checkouts import keys_in, register_tally, together
from tests.support.marks import sqlite_only

ONCE = {"idempotency-key": "once"}


async def call_tool(api, name, headers, **params):
    message = {"jsonrpc": "2.0", "id": 1, "method": "tools/call", "params": {"name": name} | params}
    accept = {"accept": "application/json, text/event-stream"}
    return (await api.post("/mcp", json=message, headers=headers | accept)).json()["result"]


async def test_mcp_calls_with_one_header_make_one_order(api, shop):
    await register_tally(shop)
    answers = await together(*(call_tool(api, "function__tally", ONCE) for _ in range(3)))
    first, *repeats = sorted(answers, key=lambda answer: len(answer["content"]))
    assert not first["isError"] and len(first["content"]) == 1
    for repeat in repeats:
        assert repeat["structuredContent"] == first["structuredContent"]
        assert "did not run again" in repeat["content"][1]["text"]
    assert (await api.post("/tools/function__tally/call", headers=ONCE)).json()["idempotent_replay"]
    assert await keys_in(shop, "tally") == ["N-1"]


async def test_one_header_for_a_whole_session_is_refused_with_the_cause(api, shop):
    await register_tally(shop)
    await call_tool(api, "function__tally", ONCE)
    other = await call_tool(api, "function__tally", ONCE, arguments={"n": 2})
    assert other["isError"] and "idempotency_conflict" in other["content"][0]["text"]
    assert "same header with every request" in other["content"][0]["text"]
    assert await keys_in(shop, "tally") == ["N-1"]


@sqlite_only
async def test_the_header_and_the_key_in_meta_must_agree(api, shop):
    await register_tally(shop)
    for key, is_error in (("once", False), ("other", True)):
        meta = {"greenroom/idempotency-key": key}
        assert (await call_tool(api, "function__tally", ONCE, _meta=meta))["isError"] is is_error
    assert await keys_in(shop, "tally") == ["N-1"]


@sqlite_only
@pytest.mark.parametrize("key", [b"", b"k" * 300, b"\xff"])
async def test_a_header_that_is_no_key_runs_nothing(api, shop, key):
    await register_tally(shop)
    assert (await call_tool(api, "function__tally", {"idempotency-key": key}))["isError"]
    assert await keys_in(shop, "tally") == []


async def test_memories_are_added_once(api):
    body = {"user_id": "u1", "mode": "verbatim", "messages": [{"role": "user", "content": "Tea."}]}
    first, again = [
        (await api.post("/api/v2/memories/add", json=body, headers=ONCE)).json()["data"]
        for _ in range(2)
    ]
    assert again["task_id"] == first["task_id"] and again["idempotent_replay"]
