"""The official OpenAI client, against a scripted model on loopback and the example shop."""

import json

import openai
import pytest
import trio

from tests.support import shop_assistant
from tests.support.access import register
from tests.support.checkouts import keys_in
from tests.support.conversations import (
    ADD,
    ASK,
    CONFIRM,
    FOR_U1,
    ORDER,
    outcomes,
    shop_with,
    streamed,
)
from tests.support.guests import puppet
from tests.support.servers import client
from tests.support.upstream import HANG_UP, Raw, events, in_turn, says


@pytest.mark.parametrize("stream", [False, True])
async def test_a_conversation_orders_before_its_turn_ends(database_url, stream):
    orders_seen = []

    async def script(request):
        orders_seen.append(await keys_in(it.shop, "orders"))
        return [ADD, ORDER, says("Your order is O-1.")][len(orders_seen) - 1]

    async with shop_with(database_url, script) as it:
        request = ASK | {"tool_choice": "required", "extra_body": {"subject": "u1", "top_k": 3}}
        if stream:
            text, chunks = await streamed(
                it.create, **request, stream_options={"include_usage": True}
            )
            last, reason = chunks[-1], chunks[-2].choices[0].finish_reason
            assert len(chunks) > 4 and len({chunk.id for chunk in chunks}) == 1
        else:
            last = await it.create(**request)
            text, reason = last.choices[0].message.content, last.choices[0].finish_reason

        assert (text, reason, last.usage.total_tokens) == ("Your order is O-1.", "stop", 30)
        assert outcomes(last.tool_runs) == [
            ("function__add_to_cart", None),
            ("function__checkout", None),
        ]
        assert orders_seen == [[], [], ["O-1"]]
        assert (await it.shop.records.get("orders", "O-1")).data["total_cents"] == 1700

        first, second, third = it.asked
        assert (first["model"], first["top_k"], "subject" in first) == ("small", 3, False)
        assert (first["tool_choice"], "tool_choice" in second) == ("required", False)
        assert first["messages"][0] == {"role": "system", "content": shop_assistant.INSTRUCTIONS}
        assert [tool["function"]["name"] for tool in first["tools"]][:2] == [
            "add_to_cart",
            "place_order",
        ]
        assert json.loads(third["messages"][-1]["content"])["operations"][1]["key"] == "O-1"


async def test_a_models_mistakes_go_back_to_it_as_text_beside_the_calls_that_worked(sqlite_url):
    calls = [
        ("add_to_cart", '{"sku": "MUG", '),
        ("add_to_cart", {"sku": "MUG", "quantity": 0}),
        ("function__checkout", {}),
        ("add_to_cart", "[]"),
        ("add_to_cart", {"sku": "TEAPOT", "quantity": 1}),
    ]
    async with shop_with(sqlite_url, in_turn(says(calls=calls), "Done.")) as it:
        turn = await it.create(**ASK, **FOR_U1)
        results = it.asked[1]["messages"][-5:]
    assert [run["status"] for run in turn.tool_runs] == ["failed"] * 4 + ["succeeded"]
    assert [result["tool_call_id"] for result in results] == [f"call_{n}" for n in range(5)]
    hints = [
        "not valid JSON",
        "minimum",
        "The tools are: add_to_cart, place_order",
        "object",
        "2400",
    ]
    assert all(hint in result["content"] for hint, result in zip(hints, results, strict=True))


@pytest.mark.parametrize("stream", [False, True])
async def test_a_clients_tool_is_handed_back_and_the_model_remembers_the_order(sqlite_url, stream):
    both = says(calls=[("place_order", {}), ("confirm", {"tone": "glad"})])
    async with shop_with(sqlite_url, in_turn(ADD, both, "Thanks.")) as it:
        request = ASK | FOR_U1 | {"tools": [CONFIRM]}
        if stream:
            _, (handed, last) = await streamed(it.create, **request)
            (call,) = handed.choices[0].delta.tool_calls
        else:
            last = await it.create(**request)
            (call,) = last.choices[0].message.tool_calls
        assert (last.choices[0].finish_reason, len(last.tool_runs)) == ("tool_calls", 2)
        assert (call.function.name, json.loads(call.function.arguments)) == (
            "confirm",
            {"tone": "glad"},
        )

        more = [
            {"role": "assistant", "tool_calls": [call.model_dump()]},
            {"role": "tool", "tool_call_id": call.id, "content": "shown"},
        ]
        request["messages"] = ASK["messages"] + more
        await it.create(**request)
        roles = [message["role"] for message in it.asked[-1]["messages"]]
        assert roles == ["system", "user", *["assistant", "tool"] * 3]
        assert "O-1" in it.asked[-1]["messages"][5]["content"]

        await it.create(**request | {"extra_body": {"subject": "u2"}})
        assert "O-1" not in json.dumps(it.asked[-1])


async def test_a_repeated_idempotency_key_gets_the_stored_answer(database_url):
    async with shop_with(database_url, in_turn(ADD, ORDER, "Ordered.", ADD)) as it:
        request = ASK | FOR_U1 | {"extra_headers": {"Idempotency-Key": "turn-1"}}
        first = await it.create(**request)
        assert await it.create(**request) == first
        text, chunks = await streamed(it.create, **request)
        assert (text, chunks[-1].tool_runs) == ("Ordered.", first.tool_runs)
        with pytest.raises(openai.ConflictError, match="different request"):
            await it.create(**request | {"temperature": 1})
        assert (len(it.asked), await keys_in(it.shop, "orders")) == (3, ["O-1"])


async def test_racing_repeats_write_once(database_url):
    both_asked, statuses = trio.Event(), []

    async def script(request):
        if len(it.asked) == 2:
            both_asked.set()
        await both_asked.wait()
        return "Added." if request["messages"][-1]["role"] == "tool" else ADD

    async with shop_with(database_url, script) as it, client(it.url, it.keys.api_key) as api:

        async def ask():
            body = ASK | {"subject": "u1", "idempotency_key": "k"}
            statuses.append((await api.post("/v1/chat/completions", json=body)).status_code)

        async with trio.open_nursery() as nursery:
            nursery.start_soon(ask)
            nursery.start_soon(ask)
        assert sorted(statuses) == [200, 409]
        assert len((await it.shop.records.get("carts", "u1")).data["lines"]) == 1


async def test_a_turn_that_fails_after_writing_is_never_run_again(sqlite_url):
    async with shop_with(sqlite_url, in_turn(ADD, ORDER, 500, ADD)) as it:
        request = ASK | FOR_U1 | {"extra_headers": {"Idempotency-Key": "turn-1"}}
        with pytest.raises(openai.InternalServerError) as failed:  # The client would retry twice.
            await it.create(**request)
        assert (failed.value.status_code, failed.value.code) == (502, "upstream_failed")
        with pytest.raises(openai.ConflictError) as repeated:
            await it.create(**request)
        assert repeated.value.body["tool_runs"] == failed.value.response.json()["tool_runs"]
        assert len(failed.value.body["tool_runs"]) == 2
        assert (len(it.asked), await keys_in(it.shop, "orders")) == (3, ["O-1"])


async def test_a_turn_that_wrote_nothing_may_be_retried(sqlite_url):
    bad = says(calls=[("add_to_cart", {})])
    async with shop_with(sqlite_url, in_turn(bad, 503, "Hello.")) as it:
        turn = await it.create(**ASK, **FOR_U1, extra_headers={"Idempotency-Key": "k"})
    assert (turn.choices[0].message.content, len(it.asked)) == ("Hello.", 3)


async def test_a_stream_that_breaks_off_ends_in_an_error_with_the_calls(sqlite_url):
    broken = Raw(
        [*events(says("One moment."))[:3], HANG_UP], headers={"content-type": "text/event-stream"}
    )
    async with shop_with(sqlite_url, in_turn(ADD, broken)) as it:
        with pytest.raises(openai.APIError) as failed:
            await streamed(it.create, **ASK, **FOR_U1)
    assert outcomes(failed.value.body["tool_runs"]) == [("function__add_to_cart", None)]


async def test_a_model_that_never_answers_is_stopped_after_sixteen_rounds(sqlite_url):
    async with shop_with(sqlite_url, in_turn(ADD)) as it:
        with pytest.raises(openai.InternalServerError, match="16 rounds") as failed:
            await it.create(**ASK, **FOR_U1)
    assert (len(it.asked), len(failed.value.body["tool_runs"])) == (16, 15)


async def test_a_visitors_model_reaches_neither_shared_stock_nor_another_person(sqlite_url):
    theft = [{"op": "put", "datastore": "stock", "key": "MUG", "data": {"left": 0}}]
    calls = [
        ("function__anything", {"operations": theft}),
        ("place_order", {"cart": "u2"}),
        ("add_to_cart", {"sku": "MUG", "quantity": 1, "price_cents": 1}),
        ("memory__search", {"query": "allergic", "user_id": "u2"}),
        ("memory__recall", {"query": "allergic"}),
        ("place_order", {}),
    ]
    async with shop_with(sqlite_url, in_turn(says(calls=calls), "Sorry.")) as it:
        await register(it.shop, "anything", puppet(), writes=["stock"])
        other = it.shop.for_person("u2")
        await other.call("function__add_to_cart", {"sku": "TEAPOT", "quantity": 1})
        await other.call("memory__add", {"content": "I am allergic to walnuts."})
        assert "walnuts" in (await other.call("memory__recall", {"query": "allergic"})).text

        turn = await it.create(
            **ASK, **FOR_U1, tools=[{"type": "tool", "name": "function__anything"}]
        )

        codes = [run["error_code"] for run in turn.tool_runs]
        assert codes == ["denied_by_policy", *["invalid_arguments"] * 3, None, None]
        assert "walnuts" not in json.dumps(it.asked) and "no_cart" in turn.tool_runs[-1]["text"]
        assert (await it.shop.records.get("stock", "MUG")).data == {"left": 5}
        assert (await keys_in(it.shop, "carts"), await keys_in(it.shop, "orders")) == (["u2"], [])


async def test_an_erasure_stops_the_rest_of_a_turn(sqlite_url):
    async def script(request):
        if len(it.asked) == 1:
            await it.shop.subjects.erase("u1")
            return says(
                calls=[
                    ("memory__add", {"content": "I like mugs."}),
                    ("add_to_cart", {"sku": "MUG", "quantity": 1}),
                ]
            )
        return "Sorry."

    async with shop_with(sqlite_url, script) as it:
        turn = await it.create(**ASK, **FOR_U1)
        assert [run["status"] for run in turn.tool_runs] == ["failed", "failed"]
        assert (await it.shop.tasks.list()).data == await keys_in(it.shop, "carts") == []


async def test_bad_requests_are_refused_before_the_model_is_asked(sqlite_url):
    denial = [{"effect": "deny", "resource": "tool", "pattern": "function__checkout"}]
    clash = {"type": "function", "function": {"name": "place_order"}}
    async with shop_with(sqlite_url, in_turn("Hello.")) as it:
        denied = (await it.issuer.key(policy=denial)).secret
        token = (await it.shop.subjects.create_token("u1")).token
        for key, change, status, field in [
            (denied, {"tools": [{"type": "tool", "name": "function__checkout"}]}, 422, "tools"),
            (token, {"subject": "u2"}, 403, None),
            (
                token,
                {"tools": [{"type": "tool", "name": "function__checkout", "version": 1}]},
                403,
                None,
            ),
            (token, {"model": "agent:absent", "stream": True}, 422, "model"),
            (token, {"tools": [clash]}, 422, "tools"),
            (token, {"n": 2}, 422, "n"),
            (token, {"messages": []}, 422, "messages"),
        ]:
            async with client(it.url, key) as api:
                answer = await api.post("/v1/chat/completions", json=ASK | change)
            assert (answer.status_code, answer.json()["error"].get("field")) == (status, field), (
                change
            )
        assert it.asked == []


async def test_an_agents_hidden_tool_is_left_out_as_a_deleted_one_is(sqlite_url):
    denial = [{"effect": "deny", "resource": "tool", "pattern": "function__checkout"}]
    async with shop_with(sqlite_url, in_turn(ORDER, "Sorry.", ORDER, "Sorry.")) as it:
        denied = await it.issuer.handle(policy=denial)
        hidden = await denied.chat.complete(**ASK, subject="u1")
        functions = {each.name: each for each in (await it.shop.functions.list()).data}
        await it.shop.functions.delete(functions["checkout"].id)
        await it.create(**ASK, **FOR_U1)
    assert outcomes(hidden["tool_runs"]) == [("place_order", "validation_error")]
    assert it.asked[:2] == it.asked[2:]
    assert it.asked[0]["tools"][0]["function"]["name"] == "add_to_cart"


async def test_a_stream_has_one_role_and_keeps_calls_with_one_index_apart(sqlite_url):
    both = says("One moment.", calls=[("confirm", {"n": 1}), ("confirm", {"n": 2})])
    pieces = [piece.replace(b'"index": 1', b'"index": 0') for piece in events(both)]
    async with shop_with(sqlite_url, in_turn(Raw(pieces), says(""))) as it:
        for expected in (['{"n": 1}', '{"n": 2}'], []):
            _, chunks = await streamed(it.create, **ASK, tools=[CONFIRM])
            deltas = [chunk.choices[0].delta for chunk in chunks]
            assert [delta.role for delta in deltas] == ["assistant", *[None] * (len(deltas) - 1)]
            assert [c.function.arguments for d in deltas for c in d.tool_calls or ()] == expected


async def test_a_request_that_the_model_refuses_is_not_repeated(sqlite_url):
    async with shop_with(sqlite_url, in_turn(400)) as it:
        with pytest.raises(openai.InternalServerError, match="a parameter may be wrong"):
            await it.create(model="small", messages=ASK["messages"], tool_choice="auto")
        [request] = it.asked
        assert "tool_choice" not in request  # There are no tools to choose from.
