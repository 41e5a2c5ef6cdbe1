"""Conversations with models and clients that behave as real ones do."""

import json

import openai
import pytest

import greenroom
from tests.support import shop_assistant
from tests.support.checkouts import keys_in, register
from tests.support.conversations import (
    ADD,
    ASK,
    CONFIRM,
    FOR_U1,
    outcomes,
    shop_with,
    streamed,
)
from tests.support.guests import answering
from tests.support.servers import client, server_process
from tests.support.toolsets import tool
from tests.support.upstream import STALL, Raw, in_turn, says, scripted_upstream

HELLO = ASK["messages"][0]


def stream_of(*choices, last=None):
    chunks = [{"choices": [{"index": 0} | choice]} for choice in choices] + ([last] if last else [])
    lines = [*map(json.dumps, chunks), "[DONE]"]
    return Raw([f"data: {line}\n\n".encode() for line in lines])


async def test_instructions_and_the_clients_system_messages_become_one(sqlite_url):
    ours = shop_assistant.INSTRUCTIONS
    part = {"type": "text", "text": "B.", "cache_control": {"type": "ephemeral"}}
    async with shop_with(sqlite_url, in_turn("Hello.")) as it:
        for theirs, content in (
            ([("system", "A.")], f"{ours}\n\nA."),
            ([("developer", "A."), ("system", "B.")], f"{ours}\n\nA.\n\nB."),
            ([("system", [part])], [{"type": "text", "text": ours}, part]),
        ):
            messages = [*({"role": role, "content": text} for role, text in theirs), HELLO]
            await it.create(model="agent:assistant", messages=messages)
            assert it.asked[-1]["messages"] == [{"role": "system", "content": content}, HELLO]
            await it.create(model="small", messages=messages)
            assert it.asked[-1]["messages"] == messages


async def test_the_history_holds_only_arguments_that_are_json_objects(sqlite_url):
    texts = ['{"quantity": tw', "[]", "", '{"quantity": NaN}', '{"sku": "MUG", "quantity": 1}']
    calling = says(calls=[("add_to_cart", text) for text in texts])
    earlier = says(calls=[("confirm", '{"tone": "gl')])["choices"][0]["message"]
    messages = [HELLO, earlier, {"role": "tool", "tool_call_id": "call_0", "content": "?"}]
    async with shop_with(sqlite_url, in_turn(calling, "Done.")) as it:
        await it.create(model="agent:assistant", messages=messages, **FOR_U1)
    history = it.asked[1]["messages"]
    calls = [call for message in history for call in message.get("tool_calls", ())]
    assert [call["function"]["arguments"] for call in calls] == ["{}"] * 5 + texts[-1:]
    assert "not valid JSON" in history[-5]["content"]


async def test_a_last_chunk_with_null_choices_gives_its_usage(sqlite_url):
    last = {"choices": None, "usage": {"total_tokens": 9}}
    answer = stream_of({"delta": {"content": "Hi."}, "finish_reason": "stop"}, last=last)
    async with shop_with(sqlite_url, in_turn(answer)) as it:
        text, chunks = await streamed(it.create, **ASK, stream_options={"include_usage": True})
    assert (text, chunks[-1].usage.total_tokens) == ("Hi.", 9)


async def test_reasoning_goes_back_to_the_model_in_whole_blocks(sqlite_url):
    def piece(kind, **fields):
        return {"type": f"reasoning.{kind}", "index": 0, **fields}

    pieces = [
        piece("text", text="Two ", signature=None),
        piece("text", text="mugs."),
        piece("text", signature="signed"),
        piece("text", text="Again."),
        piece("summary", summary="Ad"),
        piece("summary", summary="ding."),
        piece("encrypted", data="a"),
        piece("encrypted", data="b"),
    ]
    thought = {"type": "thinking", "thinking": []}
    answer = stream_of(
        *({"delta": {"reasoning_details": [each]}} for each in pieces),
        {"delta": {"content": [thought]}},
        {"delta": {"content": "Wait.", "reasoning_details": []}},
        {"delta": ADD["choices"][0]["message"], "finish_reason": "tool_calls"},
    )
    async with shop_with(sqlite_url, in_turn(answer, "Added.")) as it:
        chunks = [chunk async for chunk in await it.create(**ASK, **FOR_U1, stream=True)]
    passed_on = [chunk.choices[0].delta.reasoning_details for chunk in chunks[: len(pieces)]]
    assert passed_on == [[each] for each in pieces]
    said = it.asked[1]["messages"][-2]
    assert said["content"] == [thought, {"type": "text", "text": "Wait."}]
    assert said["reasoning_details"] == [
        piece("text", text="Two mugs.", signature="signed"),
        piece("text", text="Again."),
        piece("summary", summary="Adding."),
        *pieces[-2:],
    ]


@pytest.mark.parametrize(
    ("given", "reported"),
    [("length", "length"), ("content_filter", "content_filter"), ("stop", "tool_calls")],
)
async def test_a_clients_call_that_was_cut_off_says_so(sqlite_url, given, reported):
    answer = says(calls=[("confirm", '{"tone": "gl')], finish_reason=given)
    async with shop_with(sqlite_url, in_turn(answer)) as it:
        whole = await it.create(**ASK, tools=[CONFIRM])
        _, chunks = await streamed(it.create, **ASK, tools=[CONFIRM])
    assert whole.choices[0].finish_reason == chunks[-1].choices[0].finish_reason == reported


async def test_a_call_cut_off_before_its_arguments_is_not_run_without_them(sqlite_url):
    cut = says(calls=[("place_order", "")], finish_reason="length")
    async with shop_with(sqlite_url, in_turn(ADD, cut, "Sorry.")) as it:
        turn = await it.create(**ASK, **FOR_U1)
        assert "cut off" in turn.tool_runs[-1]["text"]
        assert await keys_in(it.shop, "orders") == []


async def test_allowed_tools_hold_in_every_round_and_for_what_is_run(sqlite_url):
    def allowing(mode):
        tools = [{"type": "function", "function": {"name": "add_to_cart"}}]
        return {"type": "allowed_tools", "allowed_tools": {"mode": mode, "tools": tools}}

    others = says(calls=[("place_order", {}), ("confirm", {})])
    async with shop_with(sqlite_url, in_turn(ADD, others, "Added.", others, "No.")) as it:
        request = ASK | FOR_U1 | {"tools": [CONFIRM]}
        turn = await it.create(**request, tool_choice=allowing("required"))
        assert [each["tool_choice"] for each in it.asked] == [
            *map(allowing, ("required", "auto", "auto"))
        ]
        refused = [("place_order", "validation_error"), ("confirm", "validation_error")]
        assert outcomes(turn.tool_runs) == [("function__add_to_cart", None), *refused]
        assert outcomes((await it.create(**request, tool_choice="none")).tool_runs) == refused
        assert await keys_in(it.shop, "orders") == []

        for malformed in ({}, {"allowed_tools": {"tools": ["add_to_cart"]}}):
            with pytest.raises(openai.UnprocessableEntityError, match="tool_choice"):
                await it.create(**request, tool_choice={"type": "allowed_tools", **malformed})


@pytest.mark.parametrize("name", [{"function": {"name": "add_to_cart"}}, {"name": "add_to_cart"}])
async def test_no_other_call_is_run_in_the_round_of_a_forced_one(sqlite_url, name):
    add = ADD["choices"][0]["message"]["tool_calls"][0]["function"]
    three = says(calls=[("place_order", {}), ("confirm", {}), (add["name"], add["arguments"])])
    async with shop_with(sqlite_url, in_turn(three, says(calls=[("place_order", {})]), "OK")) as it:
        turn = await it.create(
            **ASK, **FOR_U1, tools=[CONFIRM], tool_choice={"type": "function", **name}
        )
    assert outcomes(turn.tool_runs) == [
        *(("place_order", "validation_error"), ("confirm", "validation_error")),
        *(("function__add_to_cart", None), ("function__checkout", None)),
    ]


async def test_logprobs_are_streamed_and_kept_for_a_repeat(sqlite_url):
    tokens = [{"token": text, "logprob": -0.5, "top_logprobs": []} for text in ("Ad", "", "ded")]
    answer = stream_of(
        *({"delta": {"content": t["token"]}, "logprobs": {"content": [t]}} for t in tokens),
        {"delta": {}, "finish_reason": "stop", "logprobs": None},
    )
    async with shop_with(sqlite_url, in_turn(ADD, answer)) as it:
        request = ASK | FOR_U1 | {"logprobs": True, "extra_headers": {"Idempotency-Key": "k"}}
        for _ in range(2):
            _, chunks = await streamed(it.create, **request)
            found = [chunk.choices[0].logprobs for chunk in chunks]
            assert [t.to_dict() for each in found if each for t in each.content] == tokens
        assert len(it.asked) == 2


async def test_a_refusal_of_too_many_tools_names_the_count_and_the_toolsets(sqlite_url):
    def script(request):
        return 400 if request["model"] == "strict" else "Hello."

    async with shop_with(sqlite_url, script) as it:
        await register(it.shop, "f", answering({}))
        await it.shop.toolsets.create(
            "big", [tool("function__f", alias=f"f{n}") for n in range(128)]
        )
        request = {"messages": [HELLO], "tools": [{"type": "toolset", "name": "big"}, CONFIRM]}
        with pytest.raises(openai.InternalServerError, match=r"129 tools .*toolsets big.*128"):
            await it.create(**request, model="strict")
        assert (await it.create(**request, model="roomy")).choices[0].message.content == "Hello."


async def test_a_front_end_lists_the_default_model_and_the_agents(sqlite_url):
    async with shop_with(sqlite_url, in_turn("Hello.")) as it:
        names = [f"clerk-{number:03}" for number in range(201)]  # More than a page.
        for name in names:
            await it.shop.agents.create(name)
        token = (await it.shop.subjects.create_token("u1")).token
        async with openai.AsyncOpenAI(base_url=f"{it.url}/v1", api_key=token) as official:
            models = [model async for model in official.models.list()]
        created_at = (await it.shop.agents.get("assistant")).created_at
    assert [m.id for m in models] == ["small", *(f"agent:{n}" for n in ("assistant", *names))]
    assert (models[1].object, models[1].created) == ("model", created_at // 1000)


async def test_the_operator_sets_how_long_the_model_may_take(sqlite_url):
    async with greenroom.open_runtime(sqlite_url, embedding_model="none") as runtime:
        keys = await runtime.init()
    async with scripted_upstream(in_turn(STALL)) as upstream:
        flags = ["--model-url", upstream.url, "--model-timeout", "0.2", "--embedding-model", "none"]
        async with (
            server_process(sqlite_url, *flags) as server,
            client(server.url, keys.api_key) as api,
        ):
            answer = await api.post("/v1/chat/completions", json={"messages": [HELLO]}, timeout=30)
    assert answer.status_code == 502 and "--model-timeout" in answer.text

    for seconds in (0, -1, float("nan"), float("inf")):
        with pytest.raises(greenroom.GreenroomError, match="--model-timeout"):
            async with greenroom.open_runtime(
                sqlite_url, model_url=upstream.url, model_timeout=seconds, embedding_model="none"
            ):
                pass
