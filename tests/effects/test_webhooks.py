"""Webhooks: defining them, and what is delivered."""

import pytest
import trio
from msgspec import to_builtins
from standardwebhooks import Webhook, WebhookVerificationError

from greenroom.runtime.ids import DAY_MS, now_ms
from greenroom.storage.effects.deliveries import ADVANCE
from greenroom.storage.effects.webhooks import SQL
from tests.support.checkouts import together, until
from tests.support.databases import sql
from tests.support.events import SWEEPING, emit, eventually
from tests.support.functions import apply, every_page
from tests.support.furnishing import written
from tests.support.receivers import accept, answering, hang, receiving
from tests.support.refusals import refused
from tests.support.seams import SetClock, open_in, storage_that
from tests.support.servers import client, server_process
from tests.support.webhooks import deliveries, settled, shop_on


async def test_later_events_of_its_types_are_posted_and_signed(database_url):
    async with receiving() as receiver, shop_on(database_url) as shop:
        await apply(shop, emit())
        made = await shop.webhooks.create("hook", f"{receiver.url}?t=1", "orders", ["order.*"])
        await apply(shop, emit(name="Zoë"), *[emit("other")] * 254, emit(datastore="stock"))
        await apply(shop, *[emit("other")] * 255, emit("order.paid"))
        delivered = await settled(shop, [("delivered", 1)] * 2)
        posts = sorted(receiver.posts, key=lambda post: post.event["sequence"])
        events = [(await shop.events.list("orders", after=n)).data[0] for n in (1, 511)]
        assert [Webhook(made.secret).verify(p.body, p.headers) for p in posts] == to_builtins(
            events
        )
        assert [post.headers["webhook-id"] for post in posts] == [event.id for event in events]
        assert (posts[0].path, posts[0].headers["content-type"]) == (
            "/hook?t=1",
            "application/json",
        )
        assert to_builtins(delivered[0]) == {
            "event_id": events[0].id,
            "status": "delivered",
            "attempts": 1,
            "last_error": None,
            "next_attempt_at": None,
            "type": "order.placed",
            "at": events[0].at,
            "data": {"name": "Zoë"},
        }


async def test_both_secrets_sign_for_a_day_after_a_rotation(sqlite_url, clock):
    async with receiving() as receiver, shop_on(sqlite_url, clock=clock) as shop:
        first = await shop.webhooks.create("hook", receiver.url, "orders")
        clock.at_ms = now_ms() - DAY_MS + 60_000  # The receiver's library wants today's time.
        second = await shop.webhooks.rotate("hook")
        for count, later in enumerate((0, 120_000), 1):
            clock.at_ms = now_ms() + later
            await apply(shop, emit())
            await settled(shop, [("delivered", 1)] * count)
    during, after = receiver.posts
    for secret, post in ((first.secret, during), (second.secret, during), (second.secret, after)):
        assert Webhook(secret).verify(post.body, post.headers) == post.event
    with pytest.raises(WebhookVerificationError):
        Webhook(first.secret).verify(after.body, after.headers)


async def test_definitions_are_bounded_audited_and_keep_their_secrets(database_url):
    url = "https://receiver.test/token-in-the-path"
    async with open_in(database_url, settings={"limits": {"webhooks": 2}}) as runtime:
        shop = await runtime.workspace()
        await shop.datastores.create("orders")
        made = await shop.webhooks.create("a", url, "orders")
        with refused("already_exists", "name"):
            await shop.webhooks.create("a", url, "orders")
        with refused("validation_error", "datastore"):
            await shop.webhooks.create("b", url, "absent")
        with refused("validation_error", "types"):
            await shop.webhooks.create("b", url, "orders", [])
        await shop.webhooks.create("b", url, "orders")
        with refused("validation_error", saying="the limit webhooks"):
            await shop.webhooks.create("c", url, "orders")
        changed = await shop.webhooks.update("a", types=["x"], enabled=False)
        assert (made.types, changed.types, changed.enabled) == (["*"], ["x"], False)
        await shop.webhooks.rotate("b")
        pages = await every_page(shop.webhooks.list, limit=1)
        assert pages == [[changed], [await shop.webhooks.get("b")]]
        await shop.webhooks.delete("a")
        with refused("not_found"):
            await shop.webhooks.delete("a")
        assert b"receiver.test" not in await written(runtime.export_workspace, "default")
        await shop.datastores.delete("orders")
        assert (await shop.webhooks.list()).data == []
        audit = [entry for entry in (await shop.audit.list()).data if "webhook" in entry.event]
    changes = ["deleted", "deleted", "rotated", "updated", "created", "created"]
    assert [entry.event for entry in audit] == [f"webhook.{change}" for change in changes]
    assert "whsec_" not in repr((pages, audit)) and "token-in" not in repr(audit)


async def test_three_servers_deliver_each_event_once(database_url):
    async with (
        receiving() as receiver,
        shop_on(database_url) as shop,
        shop_on(database_url) as second,
        shop_on(database_url) as third,
    ):
        await shop.webhooks.create("hook", receiver.url, "orders")
        for _ in range(10):
            await together(*(apply(door, *[emit()] * 10) for door in (shop, second, third)))
            await shop.webhooks.update("hook", types=["*"])  # Its worker loses a check.
        await settled(shop, [("delivered", 1)] * 300)
    assert receiver.sequences == list(range(1, 301))
    assert receiver.connections < 300


async def test_a_disabled_webhook_catches_up_and_counts_what_expired_first(database_url, clock):
    async with (
        receiving(answering(500)) as receiver,
        shop_on(database_url, clock=clock, sweep=SWEEPING) as shop,
    ):
        start = clock.at_ms = now_ms()
        await shop.webhooks.create("hook", receiver.url, "orders", ["order.*"])
        await apply(shop, emit())
        await settled(shop, [("pending", 1)])
        await shop.webhooks.update("hook", enabled=False)
        await apply(shop, emit(), emit("other"), emit(), emit())
        clock.at_ms = start + 20 * DAY_MS
        await apply(shop, emit("other"), emit())
        pending = await deliveries(shop, status="pending", limit=2)
        assert [each.attempts for each in pending] == [1, 0, 0, 0, 0]
        assert await deliveries(shop, status="delivered") == []
        clock.at_ms = start + 31 * DAY_MS
        await settled(shop, [("pending", 0)])
        receiver.behave = accept
        assert (await shop.webhooks.update("hook", enabled=True)).missed == 4
        await settled(shop, [("delivered", 1)])
    assert receiver.sequences == [1, 7]
    assert sql(database_url, "SELECT sequence FROM deliveries") == [(7,)]


async def test_a_namesake_has_no_earlier_deliveries_and_a_datastore_takes_all_along(database_url):
    async with receiving() as receiver, shop_on(database_url) as shop:
        await shop.webhooks.create("hook", receiver.url, "orders")
        await apply(shop, *[emit()] * 120)
        await settled(shop, [("delivered", 1)] * 120)
        await shop.webhooks.delete("hook")
        await shop.webhooks.create("hook", receiver.url, "orders")
        assert await deliveries(shop) == []
        await shop.functions.delete((await shop.functions.list()).data[0].id)
        await shop.datastores.delete("orders")
        await shop.datastores.create("orders")
    assert sql(database_url, "SELECT count(*) FROM deliveries") == [(0,)]


async def test_retries_thin_out_over_three_days_and_can_be_begun_again(database_url, clock):
    async with (
        receiving(answering(500, body="the receiver's secret")) as receiver,
        shop_on(database_url, clock=clock) as shop,
    ):
        start = clock.at_ms = now_ms()
        await shop.webhooks.create("hook", receiver.url, "orders")
        await apply(shop, emit())
        delays = []
        for attempts in range(1, 17):
            (delivery,) = await settled(shop, [("pending", attempts)])
            delays.append(delivery.next_attempt_at - clock.at_ms)
            clock.at_ms = delivery.next_attempt_at
        (failed,) = await settled(shop, [("failed", 17)])
        assert delays[:11] == sorted(delays[:11]) and delays[0] < 5000 < DAY_MS / 3 < min(
            delays[11:]
        )
        assert sum(delay % 1000 != 0 for delay in delays) > 10  # Jitter.
        assert 3 * DAY_MS < clock.at_ms - start < 3.8 * DAY_MS
        assert (failed.last_error, failed.next_attempt_at) == ("The receiver answered 500.", None)
        assert await deliveries(shop, status="failed") == [failed]

        assert (await shop.webhooks.retry("hook")).retried == 1
        await settled(shop, [("pending", 18)])
        assert (await shop.webhooks.retry("hook")).retried == 0
        receiver.behave = accept
        with refused("validation_error", "event_ids[1]"):
            await shop.webhooks.retry("hook", [failed.event_id, "evt_unknown"])
        for attempts in (19, 20):  # When it is pending, and when it is delivered.
            await shop.webhooks.retry("hook", [failed.event_id])
            await settled(shop, [("delivered", attempts)])
    assert {post.headers["webhook-id"] for post in receiver.posts} == {failed.event_id}


async def test_another_server_takes_over_from_one_that_is_cut_off(database_url):
    later = SetClock()
    async with receiving(hang) as receiver:
        with trio.CancelScope() as life:
            async with shop_on(database_url) as shop:
                await shop.webhooks.create("hook", receiver.url, "orders")
                await apply(shop, emit())
                await until(lambda: receiver.posts)
                life.cancel()
        receiver.behave, later.at_ms = accept, now_ms() + 6000
        async with shop_on(database_url, clock=later) as shop:
            await settled(shop, [("delivered", 1)])
    assert receiver.sequences == [1, 1]


async def test_an_orderly_stop_doubles_nothing(sqlite_url):
    async def slowly(post, stream):
        await trio.sleep(0.1)
        await accept(post, stream)

    async with receiving(slowly) as receiver:
        async with shop_on(sqlite_url, tuning={"stop_seconds": 10}) as shop:
            await shop.webhooks.create("hook", receiver.url, "orders")
            await apply(shop, *[emit()] * 60)
            await until(lambda: len(receiver.posts) > 8)
        assert sql(sqlite_url, "SELECT holder FROM webhooks") == [(None,)]
        async with shop_on(sqlite_url) as shop:
            await settled(shop, [("delivered", 1)] * 60)
    assert receiver.sequences == list(range(1, 61))


async def test_webhooks_take_turns_when_workers_are_scarce(sqlite_url):
    async def late_news_of_a_lease(step, *arguments):
        """So the second webhook asks for its turn before the first has begun its own."""
        if step == "commit_alone" and arguments[1].routine is ADVANCE:
            await trio.sleep(0.2)

    tuning = {"workers": 1, "attempt_seconds": 1}
    storage = storage_that(after=late_news_of_a_lease)
    async with (
        receiving(hang) as stuck,
        receiving() as quick,
        shop_on(sqlite_url, tuning=tuning, storage=storage) as shop,
    ):
        await shop.webhooks.create("a", stuck.url, "orders")
        await shop.webhooks.create("b", quick.url, "orders")
        await apply(shop, *[emit()] * 100)
        await until(lambda: quick.posts)
        assert len(stuck.posts) == 8


async def test_without_webhooks_only_the_poll_asks_for_them(sqlite_url):
    asked = []
    storage = storage_that(fetched=lambda query, _: asked.append(query.statement))
    async with shop_on(sqlite_url, storage=storage) as shop:
        await apply(shop, emit())
        await until(lambda: sum("FROM webhooks" in each.source for each in asked) > 3)
    assert SQL.due not in asked


async def test_a_server_takes_the_flag_and_reports_its_backlog(postgres_url):
    async with shop_on(postgres_url), open_in(postgres_url) as runtime:
        key = (await runtime.init()).api_key
    flags = ["--embedding-model=none", "--metrics-key=m", "--workers=2"]
    flags += ["--webhook-allow=receiver.test", "--webhook-allow=127.0.0.0/8"]
    async with (
        receiving(answering(503)) as receiver,
        server_process(postgres_url, *flags) as server,
        client(server.url, key) as http,
    ):

        async def metric(name):
            text = (await http.get("/metrics", headers={"authorization": "Bearer m"})).text
            return float(text.partition(f"\ngreenroom_{name} ")[2].partition("\n")[0] or 0)

        hook = {"name": "hook", "url": receiver.url, "datastore": "orders"}
        assert (await http.post("/webhooks", json=hook)).status_code == 201
        arguments = {"result": {}, "operations": [emit()] * 3}
        await http.post("/tools/function__relay/call", json={"arguments": arguments})
        await until(lambda: len(receiver.posts) >= 3)
        await eventually(lambda: metric("deliveries_pending"), 3)
        assert await metric("deliveries_oldest_seconds") > 0
        assert await metric('delivery_attempts_total{status="pending"}') >= 3
        assert receiver.url not in server.log.read_text()
