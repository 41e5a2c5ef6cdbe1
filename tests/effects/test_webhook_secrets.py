"""A webhook's own headers, and its signing secrets."""

from base64 import b64encode

import pytest
from standardwebhooks import Webhook, WebhookVerificationError

from greenroom.runtime.documents import as_text
from greenroom.runtime.effects.secrets import Secrets
from greenroom.storage.effects.secrets import about_secrets, discard_secrets, rotate_key
from tests.support.events import emit
from tests.support.functions import apply
from tests.support.receivers import receiving
from tests.support.refusals import refused
from tests.support.remembering import tables_holding
from tests.support.webhooks import LOOPBACK, settled, shop_on

OLD, NEW = "old" * 11, "new" * 11
FIRST, SECOND = (f"whsec_{b64encode(letter * 32).decode()}" for letter in (b"a", b"b"))
HEADERS = {"Authorization": "Bearer MARKER"}


async def test_posts_have_the_headers_and_the_secret_however_they_were_given(database_url):
    async def next_post(shop):
        sent = len(receiver.posts)
        await apply(shop, emit())
        await settled(shop, [("delivered", 1)] * (sent + 1))
        return receiver.posts[-1]

    def with_key(key):
        return shop_on(database_url, settings=LOOPBACK | {"secret_key": key})

    async with receiving() as receiver:
        given = {"url": receiver.url, "datastore": "orders", "headers": HEADERS, "secret": FIRST}
        async with with_key(OLD) as shop:
            assert (await shop.webhooks.create("hook", **given)).secret == FIRST
            post = await next_post(shop)
            assert post.headers["authorization"] == "Bearer MARKER"
            assert Webhook(FIRST).verify(post.body, post.headers)
            assert (await shop.deployments.apply(webhooks={"hook": given})).changes == []

            with refused("validation_error", "headers", "do not move to another host"):
                await shop.webhooks.update("hook", url="http://127.0.0.1:9/hook")
            changed = given | {"headers": {"Api-Key": "MARKER"}, "secret": SECOND}
            told = as_text(await shop.deployments.apply(webhooks={"hook": changed}))
            assert "another secret" in told
            assert not any(each in told for each in ("MARKER", FIRST, SECOND))
            assert await rotate_key(shop._core.database, Secrets(f"{NEW},{OLD}")) == 3

        async with with_key(NEW) as shop:
            post = await next_post(shop)
            assert (post.headers["api-key"], post.headers.get("authorization")) == ("MARKER", None)
            assert all(Webhook(each).verify(post.body, post.headers) for each in (FIRST, SECOND))
            await shop.webhooks.update("hook", headers={}, secret=FIRST)
            assert "api-key" not in (await next_post(shop)).headers

            await discard_secrets(shop._core.database, Secrets(None))
            assert not (await shop.webhooks.get("hook")).enabled
            made = await shop.deployments.apply(webhooks={"other": given})
            assert FIRST not in as_text(made)


async def test_the_secrets_that_greenroom_makes_are_encrypted_too(database_url):
    async def finding(key):
        async with shop._core.database.transaction({}) as transaction:
            return await about_secrets(transaction, Secrets(key))

    async with receiving() as receiver:
        given = {"url": receiver.url, "datastore": "orders"}
        async with shop_on(database_url, settings=LOOPBACK | {"secret_key": ""}) as shop:
            made = [(await shop.webhooks.create("early", **given)).secret]
            assert (await finding("")).status == "ok"
            assert "secret-key rotate" in (await finding(NEW)).cure
        async with shop_on(database_url, settings=LOOPBACK | {"secret_key": NEW}) as shop:
            made += [(await shop.webhooks.create("hook", **given)).secret]
            made += [(await shop.webhooks.rotate("hook")).secret]
            (deployed,) = (await shop.deployments.apply(webhooks={"deployed": given})).changes
            made += [deployed.secret]
            assert [each for each in made if tables_holding(database_url, each)] == made[:1]
            assert (await finding(NEW)).status == "warning"
            assert await rotate_key(shop._core.database, Secrets(NEW)) == 1
            assert (await finding(NEW)).status == "ok"
            assert not tables_holding(database_url, "whsec_")
            assert (await shop.deployments.apply(webhooks={"deployed": given})).changes == []
            await apply(shop, emit())
            for name in ("early", "hook", "deployed"):
                await settled(shop, [("delivered", 1)], name)
    for secret in made:
        assert sum(is_signed_with(secret, post) for post in receiver.posts) == 1


def is_signed_with(secret, post):
    try:
        return bool(Webhook(secret).verify(post.body, post.headers))
    except WebhookVerificationError:
        return False


@pytest.mark.parametrize(
    ("field", "value", "said"),
    [
        ("headers", HEADERS, "no GREENROOM_SECRET_KEY"),
        ("headers", {"Webhook-Id": "1"}, "each post sets itself"),
        ("secret", "whsec_short", "24 to 96 random bytes"),
    ],
)
async def test_what_cannot_be_kept_or_sent_is_refused(sqlite_url, field, value, said):
    async with shop_on(sqlite_url, settings=LOOPBACK | {"secret_key": ""}) as shop:
        with refused("validation_error", field, said):
            await shop.webhooks.create("hook", "http://127.0.0.1:9", "orders", **{field: value})
