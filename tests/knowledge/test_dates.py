"""What was said later counts for more, in whichever order it was added."""

from datetime import UTC, datetime
from itertools import permutations

import pytest

from greenroom.actors.knowledge.search import EmbeddingSettings
from tests.support.remembering import ANN, bare, found, listed, opened, remember, with_model
from tests.support.upstream import facts, shown

GHENT, ODENSE, YORK = "I live in Ghent.", "I live in Odense.", "I live in New York."


def dated(text, year):
    at = year and int(datetime(year, 3, 1, 23, 30, tzinfo=UTC).timestamp() * 1000)
    return {"role": "user", "content": text, "timestamp": at}


async def tell(shop, *messages, user_id="ann", **fields):
    added = await shop.memories.add(user_id=user_id, messages=list(messages), **fields)
    task = await shop.tasks.wait(added.task_id)
    assert task.status == "succeeded", task.error
    return task.memory_ids


async def lines(shop, **fields):
    recalled = await shop.memories.recall(
        **ANN, query="Where do I live?", with_dates=True, **fields
    )
    return recalled.context.splitlines()


def day_of(millis):
    return f"{datetime.fromtimestamp(millis // 1000, UTC):%Y-%m-%d}"


def replacing(request):
    """A model that takes each message to outdate the first thing that it knows."""
    return facts(
        *(
            {"content": message["content"], "message_index": message["index"], "replaces": "k1"}
            for message in shown(request)["messages"]
        )
    )


@pytest.mark.parametrize(
    ("first", "second", "replaces"),
    [
        (2026, 2020, False),
        (None, 2020, False),
        (2020, 2026, True),
        (2020, 2020, True),
        (2020, None, True),
    ],
)
async def test_an_earlier_message_never_replaces_a_later_fact(sqlite_url, first, second, replaces):
    async with with_model(sqlite_url, replacing) as (shop, _):
        await tell(shop, dated(GHENT, first))
        await tell(shop, dated(ODENSE, second))
        assert await listed(shop) == ([ODENSE] if replaces else [GHENT, ODENSE])


async def test_a_later_message_of_the_same_task_still_replaces_it(database_url):
    async with with_model(database_url, replacing) as (shop, model):
        [home] = await tell(shop, dated(GHENT, 2021))
        await tell(shop, dated(GHENT, 2023), dated(ODENSE, 2022), dated(YORK, 2024))
        assert bare(await shop.memories.history(home)) == [GHENT, YORK]
        assert await listed(shop) == [YORK, ODENSE]
    assert shown(model.requests[1])["known"][0]["said_at"] == "Monday 2021-03-01 23:30 UTC"


async def test_a_correction_is_later_than_the_message_that_it_corrects(sqlite_url):
    async with with_model(sqlite_url, replacing) as (shop, _):
        [home] = await tell(shop, dated(YORK, 2019))
        corrected = await shop.memories.update(home, GHENT)
        await tell(shop, dated(ODENSE, 2020))
        assert await lines(shop) == [
            f"[unverified] {day_of(corrected.updated_at)}: {GHENT}",
            f"[unverified] 2020-03-01: {ODENSE}",
        ]


@pytest.mark.parametrize("mode", ["chat", "verbatim"])
@pytest.mark.parametrize("year", [None, 2020])
async def test_a_waiting_message_does_not_undo_a_correction(sqlite_url, mode, year):
    async def correcting_meanwhile(request):
        if shown(request)["messages"][0]["content"] == ODENSE:
            await shop.memories.update(home, GHENT)
        return replacing(request)

    async with with_model(sqlite_url, correcting_meanwhile) as (shop, _):
        [home] = await tell(shop, dated(YORK, 2019), mode=mode)
        await tell(shop, dated(ODENSE, year))
        assert await listed(shop) == [GHENT, ODENSE]
        assert await tell(shop, dated(YORK, None)) == [home]


async def test_a_fact_that_is_said_again_takes_the_later_date(shop):
    [home] = await tell(shop, dated(GHENT, 2018), dated(GHENT, 2019))
    before = await shop.memories.get(home)
    await tell(shop, dated(ODENSE, 2020))
    assert await found(shop, "live") == [ODENSE, GHENT]
    for year in (2026, 2017):
        assert await tell(shop, dated(GHENT, year)) == [home]
    assert await lines(shop) == [
        f"[unverified] 2026-03-01: {GHENT}",
        f"[unverified] 2020-03-01: {ODENSE}",
    ]
    assert await shop.memories.history(home) == [before]


async def test_recall_gives_dates_only_when_asked_and_within_its_size(local_shop):
    [home] = await remember(local_shop, GHENT)
    line = f"[unverified] {day_of((await local_shop.memories.get(home)).created_at)}: {GHENT}"
    assert await lines(local_shop, max_chars=len(line)) == [line]
    assert await lines(local_shop, max_chars=len(line) - 1) == []
    ann = local_shop.for_person("ann")
    for asked, context in [({"with_dates": True}, line), ({}, f"[unverified] {GHENT}")]:
        recalled = await ann.call("memory__recall", {"query": "live", **asked})
        assert recalled.result["context"] == context


@pytest.mark.parametrize("model", ["none", EmbeddingSettings().model])
@pytest.mark.parametrize("mode", ["chat", "verbatim"])
async def test_of_two_that_answer_equally_the_later_comes_first(sqlite_url, model, mode):
    async with opened(sqlite_url, embedding_model=model) as runtime:
        shop = await runtime.workspace()
        for number, (new, old) in enumerate(permutations([GHENT, ODENSE, YORK], 2)):
            who = {"user_id": f"u{number}"}
            for message in (dated(new, 2025), dated(old, 2020), dated("I keep bees.", 2026)):
                await tell(shop, message, mode=mode, **who)
            for query in ("Where do I live?", "Where does the user live?"):
                assert await found(shop, query, top_k=2, **who) == [new, old], query
            for query in (old, "Where did I live in 2020?"):
                assert await found(shop, query, top_k=1, **who) == [old], query


async def test_the_latest_of_many_equals_is_not_cut_off(local_shop):
    await tell(local_shop, dated(GHENT, 2026))
    for start in (0, 150):
        await tell(local_shop, *(dated(f"I live in {start + n}.", 2020) for n in range(150)))
    assert await found(local_shop, "live", top_k=1) == [GHENT]


async def test_a_better_answer_comes_before_a_later_one(sqlite_url):
    async with opened(sqlite_url, embedding_model=EmbeddingSettings().model) as runtime:
        shop = await runtime.workspace()
        await tell(shop, dated("I play tennis.", 2020), dated("Ann likes pasta.", 2020))
        await tell(shop, dated("I play piano.", 2026), dated("Ann likes jazz.", 2026))
        assert await found(shop, "Which sport do I play?", top_k=1) == ["I play tennis."]
        assert await found(shop, "What food does Ann like?", top_k=1) == ["Ann likes pasta."]
