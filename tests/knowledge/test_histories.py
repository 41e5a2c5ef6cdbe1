"""Adding a client's own history, as its SDK keeps it."""

import pytest
from openai.types.chat import ChatCompletionMessage

from greenroom import GreenroomError
from tests.support.access import data_of
from tests.support.marks import sqlite_only
from tests.support.remembering import ANN, bare, with_model
from tests.support.upstream import facts, shown

CALL = {"id": "c1", "type": "function", "function": {"name": "stock", "arguments": "{}"}}
HISTORY = [
    {"role": "developer", "content": "Sell tea."},
    {
        "role": "user",
        "content": [
            {"type": "text", "text": "I keep bees.", "cache_control": {"type": "ephemeral"}},
            {"type": "image_url", "image_url": {"url": "data:image/png;base64,AAAA"}},
            {"type": "input_text", "text": "I have six hives."},
        ],
    },
    ChatCompletionMessage(role="assistant", tool_calls=[CALL]).model_dump(),
    {"role": "assistant", "tool_calls": [CALL], "reasoning_content": "Look it up."},
    {"role": "tool", "tool_call_id": "c1", "content": [{"type": "text", "text": "Nine jars."}]},
    {"role": "function", "name": "stock", "content": None},
    {"role": "assistant", "content": [{"type": "reasoning", "text": "A draft."}]},
    {"role": "user", "content": "I never fly."},
]
BEES = "I keep bees.\nI have six hives."


@sqlite_only
@pytest.mark.parametrize(
    ("mode", "expected"),
    [
        ("chat", {1: BEES, 7: "I never fly."}),
        ("verbatim", {0: "Sell tea.", 1: BEES, 4: "Nine jars.", 7: "I never fly."}),
    ],
)
async def test_its_text_is_kept_under_the_clients_own_indexes(api, mode, expected):
    task = await data_of(api, "memories/add", user_id="ann", mode=mode, messages=HISTORY)
    assert task["accepted_messages"] == len(HISTORY)
    while task["status"] != "succeeded":
        task = (await api.get(f"/api/v2/tasks/{task['task_id']}")).json()["data"]["task"]
    records = (await data_of(api, "memories/list", **ANN))["records"]
    kept = {record["source"]["message_index"]: record["content"] for record in records}
    assert kept == {index: f"[unverified] {text}" for index, text in expected.items()}


async def test_a_model_is_shown_only_the_text(sqlite_url):
    answer = facts({"content": "Ann never flies.", "message_index": 7})
    async with with_model(sqlite_url, lambda _: answer) as (shop, model):
        await shop.tasks.wait((await shop.memories.add(user_id="ann", messages=HISTORY)).task_id)
        assert bare((await shop.memories.list(**ANN)).records) == ["Ann never flies."]
    assert [
        (m["index"], m["role"], m["content"]) for m in shown(model.requests[0])["messages"]
    ] == [
        (0, "system", "Sell tea."),
        (1, "user", BEES),
        (4, "tool", "Nine jars."),
        (7, "user", "I never fly."),
    ]


async def test_a_slip_is_refused_by_name(local_shop):
    for field, message in [
        ("contnet", {"role": "assistant", "contnet": "a"}),
        ("tool_call", {"role": "assistant", "content": None, "tool_call": []}),
        ("timestmap", {"role": "user", "content": "a", "timestmap": 10**12}),
        ("role", {"role": "usr", "content": "a"}),
        ("content", {"role": "user"}),
        ("content", {"role": "user", "content": None}),
        ("content", {"role": "user", "content": {"type": "text", "text": "a"}}),
        ("content[0]", {"role": "user", "content": ["a"]}),
        ("content[0]", {"role": "user", "content": [{"type": "text", "txet": "a"}]}),
        ("content[0]", {"role": "user", "content": [{"type": "txet", "text": "a"}]}),
        ("content[0].type", {"role": "user", "content": [{"text": "a"}]}),
        ("content[0]", {"role": "user", "content": [{"type": "text", "text": 7}]}),
    ]:
        with pytest.raises(GreenroomError) as caught:
            await local_shop.memories.add(user_id="ann", messages=[message])
        assert (caught.value.code, caught.value.field) == (
            "validation_error",
            f"messages[0].{field}",
        )
