"""What search finds, with the real default model unless a test says otherwise."""

import json
import os
import random
import subprocess
import sys
from pathlib import Path

import pytest
import trio

from greenroom.actors.knowledge.search import EmbeddingSettings
from greenroom.storage.knowledge.search.excerpts import excerpt
from greenroom.storage.knowledge.search.hub import local_folder
from tests.support.databases import sql
from tests.support.remembering import ANN, bare, found, opened, remember
from tests.support.upstream import (
    Raw,
    counting_vowels,
    in_turn,
    scripted_upstream,
    through,
    vectors,
)

MODEL = EmbeddingSettings().model
CASES = json.loads(Path(__file__).with_name("paraphrases.json").read_text())["cases"]
TRAIN, TRAVEL = "I always take the sleeper train.", "How does the user like to travel?"


@pytest.fixture
async def lexical(sqlite_url):
    async with opened(sqlite_url) as runtime:
        yield await runtime.workspace()


@pytest.fixture
async def hybrid(sqlite_url):
    async with opened(sqlite_url, embedding_model=MODEL) as runtime:
        yield await runtime.workspace()


async def converse(shop, *turns, user_id="ann", session_id="s"):
    messages = [
        {"role": "user", "name": ("Ann", "Bo")[place % 2], "content": turn, "timestamp": 10**12}
        for place, turn in enumerate(turns)
    ]
    added = await shop.memories.add(
        mode="verbatim", user_id=user_id, session_id=session_id, messages=messages
    )
    return (await shop.tasks.wait(added.task_id)).memory_ids


def embedded(upstream):
    return [text for request in upstream.requests for text in request["input"]]


async def test_a_question_finds_a_fact_with_which_it_shares_no_word(hybrid):
    await remember(hybrid, *(case["fact"] for case in CASES), session_id="s")
    hits = [case["fact"] in await found(hybrid, case["question"], top_k=3) for case in CASES]
    assert len(hits) == 50 and sum(hits) >= 40

    # Words that match by chance do not bury it.
    await remember(hybrid, *(f"My soap smells like {thing}." for thing in ("tea", "hay", "mint")))
    assert TRAIN in await found(hybrid, TRAVEL, top_k=3)


async def test_an_order_number_comes_first_with_the_score_of_both_rankings(hybrid):
    numbers = [*range(4400, 4420), *(f"ORD-2291-{letter}" for letter in "ABCDEFGH")]
    await remember(hybrid, "Where is my order?", *(f"Parcel {n} was sent." for n in numbers))
    for query, number in [
        ("where is my order 4417?", "4417"),
        ("order ord-2291-c", "ORD-2291-C"),
        ("ORD2291A", "ORD-2291-A"),
    ]:
        assert await found(hybrid, query, top_k=1) == [f"Parcel {number} was sent."]

    answer = await hybrid.memories.search(**ANN, query="Parcel 4417 was sent.", top_k=100)
    first = answer.hits[0]
    assert (answer.method, len(answer.hits)) == ("hybrid", 29)
    assert (first.rank, first.vector_rank, first.lexical_rank) == (1, 1, 1)
    assert first.score == pytest.approx(2 / 61, abs=1e-4)


async def test_words_are_found_in_other_forms_and_scripts(lexical):
    cases = {
        "She was researching adoption agencies": "Which agency did she research?",
        "Vi mødtes på caféen i København": "kobenhavn",
        "Hundene sover": "hvor er min hund",
        "Twee fietsen": "fiets",
        "Wij hebben oude bomen": "waar staat de boom",
        "Crème BRÛLÉE": "creme brulee",
        "Die Straße ist lang": "STRASSE",
        "Я люблю книги": "книга",
        "Ένας καφές": "καφες",
        "我住在北京市": "北京",
        "大阪でラーメンを食べた": "ラーメン",
        "ฉันชอบกินข้าวผัด": "ข้าวผัด",
        "मुझे किताब पसंद है": "किताब",
        "My dog snores": "dog",
        "To be or not to be": "to be",
    }
    await remember(lexical, *cases)
    for text, query in cases.items():
        assert await found(lexical, query) == [text], query


async def test_any_text_is_a_query(hybrid):
    await remember(hybrid, TRAIN)
    for query in ['"', "a AND (b OR", "*:* -x^2 \\", "'; --", "?", "🚂", "\u0301", "train " * 300]:
        assert await found(hybrid, query) == [TRAIN], query


async def test_a_turn_is_found_by_its_question_speaker_and_date_until_they_are_gone(lexical):
    question, _ = await converse(lexical, "Which instrument do you play?", "The oboe.")
    assert "The oboe." in await found(lexical, "instrument")
    assert await found(lexical, "Bo") == ["The oboe."]
    assert len(await found(lexical, "September 2001")) == 2

    await lexical.memories.update(memory_id=question, content="What is that noise?")
    assert await found(lexical, "instrument") == []
    assert "The oboe." in await found(lexical, "noise")
    await lexical.memories.delete(memory_id=question)
    assert await found(lexical, "noise") == []


async def test_a_later_question_is_not_the_equal_of_a_statement(lexical):
    await remember(lexical, "I play the oboe.", "Do you really play the oboe?")
    assert await found(lexical, "oboe", top_k=1) == ["I play the oboe."]


async def test_a_later_answer_to_another_question_is_no_equal(lexical):
    await converse(
        lexical, "Which instrument?", "I like the oboe.", "And drink?", "I like the tea."
    )
    ranked = await found(lexical, "instrument")
    assert ranked.index("I like the oboe.") < ranked.index("I like the tea.")


async def test_the_memories_of_others_do_not_change_a_ranking(lexical):
    await remember(lexical, "red kite", "blue kite", "blue boat")
    before = await found(lexical, "red blue", user_id="ann")
    await remember(lexical, *(f"red thing {n}" for n in range(20)), user_id="bo")
    assert before[0] == "red kite"
    assert await found(lexical, "red blue", user_id="ann") == before


async def test_an_index_that_follows_another_process_equals_a_new_one(database_url):
    chance, words = random.Random(5), ["cat", "cats", "boat", "boats", "rain", "sun", "why?"]

    def sentence():
        return " ".join(chance.choices(words, k=3))

    async with (
        opened(database_url) as first,
        opened(database_url, tuning={"index_page_rows": 4}) as second,
    ):
        writer, reader = await first.workspace(), await second.workspace()
        alive = []
        for _ in range(6):
            alive += await converse(writer, *(sentence() for _ in range(5)))
            await found(reader, sentence())
            await writer.memories.update(memory_id=chance.choice(alive), content=sentence())
            await writer.memories.delete(memory_id=alive.pop(chance.randrange(len(alive))))
        for word in words:
            followed = await reader.memories.search(**ANN, query=word, top_k=100)
            assert followed.hits
            assert followed == await writer.memories.search(**ANN, query=word, top_k=100)


async def test_an_index_that_was_dropped_for_room_comes_back(sqlite_url):
    async with opened(sqlite_url, tuning={"index_cache_bytes": 1}) as runtime:
        shops = {name: await runtime.workspace(name) for name in ("north", "south")}
        for name, shop in shops.items():
            await remember(shop, f"a shop in the {name}")
        for name, shop in [*shops.items()] * 2:
            assert await found(shop, "shop") == [f"a shop in the {name}"]

        # Without a new serial, only an index that was dropped and is built afresh sees this.
        sql(sqlite_url, "UPDATE searchables SET document = replace(document, 'a shop', 'a kiosk')")
        assert await found(shops["south"], "kiosk") == []
        assert await found(shops["north"], "kiosk") == ["a shop in the north"]


async def test_a_restart_embeds_nothing_again_and_a_new_model_everything(database_url):
    async with scripted_upstream(counting_vowels) as upstream:
        async with opened(database_url, **through(upstream)) as runtime:
            await remember(await runtime.workspace(), "banana", "kiwi")
        assert upstream.paths[0] == "/v1/embeddings"
        assert upstream.headers[0]["authorization"] == "Bearer k3y"

        for model, expected in [("one", ["aaa"]), ("two", ["aaa", "banana", "kiwi"])]:
            upstream.requests.clear()
            async with opened(database_url, **through(upstream, model)) as runtime:
                shop = await runtime.workspace()
                while await found(shop, "aaa") != ["banana", "kiwi"]:
                    await trio.sleep(0.01)
            assert sorted(embedded(upstream)) == expected
    assert {model for (model,) in sql(database_url, "SELECT model FROM searchables")} == {"two/5"}


async def test_a_memory_deleted_while_it_is_embedded_stays_deleted(sqlite_url):
    async with opened(sqlite_url) as runtime:
        doomed, _ = await remember(await runtime.workspace(), "banana", "kiwi")

    async def deleting(request):
        if "banana" in request["input"]:
            await shop.memories.delete(memory_id=doomed)
        return counting_vowels(request)

    async with (
        scripted_upstream(deleting) as upstream,
        opened(sqlite_url, **through(upstream)) as runtime,
    ):
        shop = await runtime.workspace()
        while await found(shop, "aaa") != ["kiwi"]:
            await trio.sleep(0.01)
    assert "banana" in embedded(upstream)
    assert "banana" not in repr(sql(sqlite_url, "SELECT * FROM searchables"))


async def test_a_failing_endpoint_loses_nothing(sqlite_url, caplog):
    fault = 503
    async with (
        scripted_upstream(lambda request: fault or counting_vowels(request)) as upstream,
        opened(sqlite_url, tuning={"endpoint_retry_seconds": 0}, **through(upstream)) as runtime,
    ):
        shop = await runtime.workspace()
        await remember(shop, "banana")
        for fault in (429, 400, 500, Raw(b"<html>"), vectors([]), vectors([[]])):
            answer = await shop.memories.search(**ANN, query="banana")
            assert (answer.method, answer.hits[0].vector_rank) == ("lexical", None), fault
        assert "the endpoint answered 503" in caplog.text and "k3y" not in caplog.text

        fault = None
        while (answer := await shop.memories.search(**ANN, query="aaa")).method != "hybrid":
            await trio.sleep(0.01)
        assert bare(hit.record for hit in answer.hits) == ["banana"]


async def test_the_query_of_an_endpoints_url_stays_at_its_end(sqlite_url):
    async with scripted_upstream(counting_vowels) as upstream:
        url = f"{upstream.url}/?api-version=2024-10-21"
        async with opened(sqlite_url, embedding_url=url, embedding_model="one") as runtime:
            await remember(await runtime.workspace(), "banana")
    assert upstream.paths == ["/v1/embeddings?api-version=2024-10-21"]


@pytest.mark.parametrize("refusal", [400, 413, 424, 500, vectors([])], ids=str)
@pytest.mark.parametrize("stored_before", [False, True])
async def test_only_a_refused_text_goes_without_a_vector(sqlite_url, refusal, stored_before):
    def choosy(request):
        is_refused = len(request["input"]) > 10 or any("durian" in t for t in request["input"])
        return refusal if is_refused else counting_vowels(request)

    texts = [*(f"fig {n}" for n in range(20)), "a durian", *(f"a banana {n}" for n in range(20))]
    if stored_before:
        async with opened(sqlite_url) as runtime:
            await remember(await runtime.workspace(), *texts)
    async with (
        scripted_upstream(choosy) as upstream,
        opened(sqlite_url, **through(upstream)) as runtime,
    ):
        shop = await runtime.workspace()
        if not stored_before:
            await remember(shop, *texts)
        while len(await found(shop, "aaa", top_k=100)) < 40:
            await trio.sleep(0.01)
        assert sql(sqlite_url, "SELECT count(*) - count(vector) FROM searchables") == [(1,)]

        # A refused query is answered by its words, and costs the next one nothing.
        answer = await shop.memories.search(**ANN, query="durian")
        assert (answer.method, bare(h.record for h in answer.hits)) == ("lexical", ["a durian"])
        upstream.requests.clear()
        assert (await shop.memories.search(**ANN, query="ooo")).method == "hybrid"
        assert embedded(upstream) == ["ooo"]


@pytest.mark.parametrize("instead", [None, [], [None] * 5], ids=str)
async def test_a_text_without_a_usable_vector_costs_no_other_its_own(sqlite_url, instead):
    def patchy(request):
        answer = counting_vowels(request)
        for text, item in zip(request["input"], answer["data"], strict=True):
            if "durian" in text:
                item["embedding"] = instead
        return answer

    async with (
        scripted_upstream(patchy) as upstream,
        opened(sqlite_url, **through(upstream)) as runtime,
    ):
        await remember(await runtime.workspace(), "fig", "a durian", "a ripe banana")
    assert sql(sqlite_url, "SELECT count(vector) FROM searchables") == [(2,)]


async def test_a_backlog_of_refused_texts_holds_up_no_older_one(sqlite_url):
    def choosy(request):
        return counting_vowels(request) if "durian" not in str(request["input"]) else 400

    async with opened(sqlite_url) as runtime:
        shop = await runtime.workspace()
        for texts in (["banana"], ["durian"] * 200, ["durian"] * 200):
            await remember(shop, *texts)
    async with (
        scripted_upstream(choosy) as upstream,
        opened(sqlite_url, **through(upstream)) as runtime,
    ):
        while await found(await runtime.workspace(), "aaa") != ["banana"]:
            await trio.sleep(0.01)


async def test_one_error_is_not_held_against_a_text(sqlite_url):
    async with (
        scripted_upstream(in_turn(500, vectors([[1, 2]]))) as upstream,
        opened(sqlite_url, **through(upstream)) as runtime,
    ):
        shop = await runtime.workspace()
        [memory_id] = await remember(shop, "banana")
        assert sql(sqlite_url, "SELECT count(vector) FROM searchables") == [(1,)]
        await shop.memories.update(memory_id, "kiwi")
        assert sql(sqlite_url, "SELECT count(vector) FROM searchables") == [(1,)]


async def test_a_folder_without_a_model_gives_lexical_search_until_it_has_one(
    sqlite_url, tmp_path, caplog
):
    async with opened(sqlite_url, embedding_model=MODEL) as runtime:
        await found(await runtime.workspace(), "so that it is downloaded")
    tuning = {"local_model_retry_seconds": 0}
    async with opened(
        sqlite_url, tuning=tuning, embedding_model=str(tmp_path / "model")
    ) as runtime:
        shop = await runtime.workspace()
        await remember(shop, TRAIN)
        answer = await shop.memories.search(**ANN, query="trains")
        assert (answer.method, len(answer.hits)) == ("lexical", 1)
        assert "needs tokenizer.json" in caplog.text

        (tmp_path / "model").symlink_to(local_folder(MODEL))
        while await found(shop, TRAVEL) != [TRAIN]:
            await trio.sleep(0.01)


def test_the_native_libraries_load_only_on_use_and_in_the_order_that_works():
    script = """
import sys, greenroom.actors.runtime
assert not {"numpy", "onnxruntime", "usearch", "tantivy", "huggingface_hub"} & set(sys.modules)
import greenroom.storage.knowledge.search.index, greenroom.storage.knowledge.search.encoder
"""
    subprocess.run([sys.executable, "-c", script], check=True)


def test_onnx_runtime_keeps_no_telemetry_to_send(tmp_path):
    """With telemetry, it stores a device's id and its events in the home folder as it loads."""
    nowhere = "http://127.0.0.1:1"
    variables = {"HOME": str(tmp_path), "http_proxy": nowhere, "https_proxy": nowhere}
    command = [sys.executable, "-c", "import greenroom.storage.knowledge.search.encoder"]
    subprocess.run(command, env=variables, check=True)
    assert list(tmp_path.rglob("*")) == []


def test_telemetry_is_off_for_a_program_that_imports_onnx_runtime_after_greenroom():
    script = "import os, greenroom; assert os.environ['ORT_DISABLE_TELEMETRY'] == '1'"
    variables = {name: value for name, value in os.environ.items() if not name.startswith("ORT_")}
    subprocess.run([sys.executable, "-c", script], env=variables, check=True)


def test_httpx_is_not_loaded_until_an_endpoint_is_asked(sqlite_url):
    script = f"""
import sys, trio
from greenroom import open_runtime
async def main():
    unused = "http://127.0.0.1:1/v1"
    async with open_runtime({sqlite_url!r}, model_url=unused, model="m", embedding_url=unused):
        pass
trio.run(main)
assert "httpx" not in sys.modules
"""
    subprocess.run([sys.executable, "-c", script], check=True)


def test_an_excerpt_marks_the_words_that_matched():
    assert excerpt("Restocking <b>cafés</b> in 東京都", "restock the cafe 東京") == (
        "<mark>Restocking</mark> <b><mark>cafés</mark></b> in <mark>東京</mark>都"
    )
    piece = excerpt(f"milk {'filler ' * 200}order more milk {'filler ' * 200}", "order milk")
    assert "<mark>order</mark> more <mark>milk</mark>" in piece and len(piece) < 300
    assert excerpt("Nothing here", "milk") == "Nothing here"
