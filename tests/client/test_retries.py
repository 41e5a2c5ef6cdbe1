"""Through a relay that loses requests and answers, nothing happens twice."""

import random
import re
import socket

import httpx
import pytest
import trio
from msgspec import UNSET

import greenroom
from greenroom.client.drivers import AwaitingDriver, BlockingDriver
from greenroom.client.session import Patience, Session, Settings
from greenroom.client.tokens import Tokens
from greenroom.http.replies import error_document
from greenroom.http.server import serve, url_of
from greenroom.runtime.errors import outcome_unknown, overloaded
from greenroom.runtime.ids import DAY_MS, now_ms
from greenroom.storage.engine.waiting import background
from tests.support.checkouts import keys_in, register_tally, together
from tests.support.clients import CLIENTS, Elsewhere, open_client, refusal
from tests.support.relays import (
    BAD_GATEWAY,
    CUT_ANSWER,
    DROP_ANSWER,
    DROP_REQUEST,
    PASS,
    STALL,
    TRICKLE_BODY,
    TRICKLE_HEAD,
    relay_to,
)

TALLY = "function__tally"
COUNT = [{"op": "counter", "datastore": "tally", "counter": "other"}]
BUSY = httpx.Response(503, json=error_document(overloaded("It is busy.")))
UNSURE = httpx.Response(503, json=error_document(outcome_unknown("An actor crashed.")))
LOSSES = [DROP_REQUEST, DROP_ANSWER, CUT_ANSWER, BAD_GATEWAY, UNSURE]


@pytest.fixture
async def relay(url, inside):
    await register_tally(inside)
    async with relay_to(url) as opened:
        yield opened


@pytest.fixture
async def remote(relay, keys):
    async with greenroom.connect_async(relay.url, keys.api_key) as client:
        yield client


@pytest.mark.parametrize("kind", CLIENTS)
async def test_each_call_and_batch_happens_once(kind, relay, keys, inside):
    relay.fates += random.Random(7).choices([*LOSSES, BUSY, PASS, PASS], k=80)
    async with open_client(kind, relay.url, keys.api_key) as shop:
        calls = [shop.call(TALLY) for _ in range(10)]
        calls += [shop.for_person(f"p{n}").whoami() for n in range(3)]
        calls += [shop.tools.call_many([{"name": TALLY}] * 2) for _ in range(5)]
        answers = await together(*calls, *(shop.datastores.batch(COUNT) for _ in range(10)))
    assert not [answer for answer in answers if isinstance(answer, Exception)]
    assert len(relay.targets) > 80
    assert len(await keys_in(inside, "tally")) == 20
    assert sorted(batch.operations[0].value for batch in answers[-10:]) == [*range(1, 11)]
    assert not any(call.idempotent_replay for call in answers[:10])
    assert all(batch.idempotent_replay is UNSET for batch in answers[-10:])


async def test_a_write_without_a_key_is_repeated_only_if_nothing_was_written(remote, relay):
    for loss in LOSSES:
        relay.fates, relay.targets = [loss], []
        error = await refusal(remote.records.put("tally", "k", {}))
        assert (error.code, len(relay.targets)) == ("outcome_unknown", 1)
    relay.fates = [BUSY, BUSY]
    assert (await remote.records.put("tally", "k", {})).revision == 4


async def test_reads_and_added_memories_are_repeated(remote, relay):
    relay.fates = [DROP_ANSWER, CUT_ANSWER, PASS, BAD_GATEWAY, PASS, DROP_ANSWER]
    assert await remote.records.get("tally", "k") is None
    assert (await remote.records.query("tally", count=True)).count == 0
    said = [{"role": "user", "content": "Ann likes tea."}]
    await remote.memories.add(messages=said, mode="verbatim", user_id="ann")
    assert len((await remote.tasks.list()).data) == 1


async def test_an_export_that_broke_off_is_not_started_again(remote, relay):
    relay.fates, pieces = [CUT_ANSWER], []
    assert "broke off" in (await refusal(remote.export.write(pieces.append))).message
    assert pieces
    assert len(relay.targets) == 1


@pytest.mark.parametrize("kind", CLIENTS)
async def test_at_the_deadline_doubt_is_told_with_the_key(kind, relay, keys, inside):
    relay.fates = [DROP_ANSWER, STALL]
    async with open_client(kind, relay.url, keys.api_key, deadline=1) as shop:
        error = await refusal(shop.call(TALLY))
    assert error.code == "outcome_unknown"
    await inside.call(TALLY, idempotency_key=re.search("The key is '(.*)'", error.message)[1])
    assert await keys_in(inside, "tally") == ["N-1"]


@pytest.mark.parametrize("fate", [TRICKLE_HEAD, TRICKLE_BODY])
@pytest.mark.parametrize("kind", CLIENTS)
async def test_an_answer_that_trickles_ends_at_the_deadline(kind, fate, relay, keys):
    relay.fates = [fate]
    async with open_client(kind, relay.url, keys.api_key, deadline=1) as shop:
        error = await refusal(shop.call(TALLY))
    assert (error.code, "The key is" in error.message) == ("outcome_unknown", True)


async def test_a_blocking_connection_does_not_keep_an_earlier_deadline(url, keys):
    async with open_client("blocking", url, keys.api_key, deadline=2) as shop:
        await shop.whoami()
        await trio.sleep(2)
        assert (await shop.datastores.create("notes")).name == "notes"


@pytest.mark.parametrize("blocks", [False, True])
async def test_after_silence_only_what_cannot_happen_twice_is_repeated(blocks, relay, keys, inside):
    settings = Settings.checked(relay.url, keys.api_key, Patience(None, None, silence=0.2))
    session = Session(BlockingDriver() if blocks else AwaitingDriver(), settings, Tokens())
    shop = (greenroom.Client if blocks else greenroom.AsyncClient)(session, blocks=blocks)
    shop = Elsewhere(shop, lambda work: work()) if blocks else shop

    async def hesitate():
        await trio.sleep(0.4)
        return PASS

    relay.fates = [STALL]
    assert (await shop.call(TALLY)).error_code is None
    assert len(relay.targets) > 1
    assert await keys_in(inside, "tally") == ["N-1"]
    relay.fates, relay.targets = [hesitate], []
    assert ((await shop.records.put("tally", "k", {})).revision, len(relay.targets)) == (1, 1)
    await session.aclose()


@pytest.mark.parametrize("code", ["rate_limited", "quota_exceeded", "internal_error", None])
async def test_a_refusal_that_says_nothing_of_the_first_attempt_keeps_the_doubt(
    code, remote, relay
):
    document = error_document(greenroom.GreenroomError(code, "No.")) if code else "a proxy's"
    relay.fates = [DROP_ANSWER, httpx.Response(429, json=document)]
    error = await refusal(remote.call(TALLY))
    assert (error.code, "The key is" in error.message) == ("outcome_unknown", True)


async def test_a_later_refusal_does_not_hide_the_doubt(relay, keys, runtime):
    async with greenroom.connect_async(relay.url, keys.api_key, retries=1) as shop:
        relay.fates = [BUSY, BUSY]
        assert (await refusal(shop.call(TALLY))).code == "overloaded"
        relay.fates = [DROP_ANSWER, BUSY]
        assert (await refusal(shop.call(TALLY))).code == "outcome_unknown"
        relay.fates = [DROP_ANSWER, DROP_ANSWER]
        assert (await refusal(shop.whoami())).code == "unavailable"

        async def revoke():
            master = await runtime.authenticate(keys.master_key)
            await master.keys.revoke((await master.keys.list()).data[0].id)
            return PASS

        relay.fates = [DROP_ANSWER, revoke]
        assert (await refusal(shop.call(TALLY))).code == "outcome_unknown"
        assert (await refusal(shop.call(TALLY))).code == "unauthenticated"


async def test_a_retry_that_would_come_after_the_deadline_is_not_awaited(relay, keys):
    relay.fates = [httpx.Response(503, content=BUSY.content, headers={"retry-after": "900"})]
    async with greenroom.connect_async(relay.url, keys.api_key) as shop:
        assert (await refusal(shop.call(TALLY))).retry_after == 900


async def test_a_token_is_shared_and_renewed_even_between_two_attempts(
    remote, relay, inside, clock
):
    for _ in range(3):
        await remote.for_person("ann").whoami()
    assert relay.targets.count("/subject-tokens") == 1
    await inside.datastores.update("tally", open_to_persons=True)

    async def expire():
        clock.at_ms = now_ms() + DAY_MS // 2
        return PASS

    relay.fates = [DROP_ANSWER, expire]
    put = {"op": "put", "datastore": "tally", "key": "k", "data": {}, "if_absent": True}
    assert (await remote.for_person("ann").datastores.batch([put])).operations[0].created
    assert relay.targets.count("/subject-tokens") == 2


async def test_a_server_that_comes_up_late_is_reached(runtime, keys):
    with socket.socket() as reserved:  # Bound, so that the port is ours, and refusing.
        reserved.bind(("127.0.0.1", 0))
        address = url_of(reserved)
        async with greenroom.connect_async(address, keys.api_key, retries=1) as shop:
            error = await refusal(shop.datastores.create("notes"))
        assert (error.code, address in error.message) == ("unavailable", True)

        async def start():
            await trio.sleep(0.2)
            reserved.listen()
            await serve(greenroom.http.create_app(runtime), reserved, trio.Event())

        async with background() as nursery, greenroom.connect_async(address, keys.api_key) as shop:
            nursery.start_soon(start)
            assert (await shop.datastores.create("notes")).name == "notes"


async def test_an_answer_that_is_not_greenrooms_is_named(remote, relay):
    for answer in (
        httpx.Response(200, html="<p>Welcome</p>"),
        httpx.Response(200, json={"hello": 1}),
        httpx.Response(404, json={"error": "no"}),
        httpx.Response(301),
    ):
        relay.fates = [answer]
        assert "is not Greenroom's" in (await refusal(remote.call(TALLY))).message
