"""The guard on webhooks' addresses. Nothing here connects anywhere."""

import threading

import pytest
import trio
import trio.testing

from greenroom.actors.effects.guard import LOOKUPS, Guard
from greenroom.runtime.effects.addresses import AddressRules, Target, target_of
from tests.support.refusals import refused
from tests.support.seams import open_in, webhooks_with

PUBLIC = ["8.8.8.8", "172.32.0.1", "2606:4700::1111", "::ffff:8.8.8.8", "64:ff9b::808:808"]
NOT_PUBLIC = """
    0.0.0.0 0.1.2.3 10.0.0.1 100.64.0.1 100.100.100.200 127.0.0.1 127.255.0.9 168.63.129.16
    169.254.169.254 172.16.0.1 192.0.0.192 192.0.2.1 192.168.1.1 198.18.0.1 224.0.0.1 240.0.0.1
    255.255.255.255 :: ::1 ::127.0.0.1 ::ffff:127.0.0.1 ::ffff:169.254.169.254 ::ffff:0:a00:1
    64:ff9b::a00:1 64:ff9b:1::808:808 2001::a00:1 2001:db8::1 2002:7f00:1:: fc00::1 fd00:ec2::254
    fe80::1 fe80::1%eth0 fec0::1 ff02::1 not-an-address
"""


def test_only_public_addresses_pass():
    rules = AddressRules()
    assert [each for each in PUBLIC + NOT_PUBLIC.split() if rules.allow("h", [each])] == PUBLIC
    assert not rules.allow("h", [PUBLIC[0], "10.0.0.1"])


def test_the_operator_allows_hosts_and_networks_and_no_more():
    rules = AddressRules(["10.1.0.0/16", "::1", "Mail.Internal"])
    for address, verdict in {"10.1.2.3": True, "::ffff:10.1.2.3": True, "10.2.0.1": False}.items():
        assert rules.allow("h", [address]) is verdict
    assert rules.allow("h", ["::1"]) and not rules.allow("h", ["127.0.0.1"])
    assert rules.allow("mail.internal.", ["192.168.0.1"])
    assert not rules.allow("x.mail.internal", ["192.168.0.1"])
    for mistake in ("10.1.2.3/16", "http://mail.internal", "localhost:9000", "*", ""):
        with refused("validation_error", "webhook_allow"):
            AddressRules([mistake])


def test_a_url_is_taken_apart_once():
    assert target_of("HTTPS://Shop.test?a=b") == Target(
        "https", "shop.test", 443, "Shop.test", "/?a=b"
    )
    assert target_of("http://[::1]:81/x") == Target("http", "::1", 81, "[::1]:81", "/x")


@pytest.mark.parametrize(
    "url",
    [
        *("shop.test/hook", "file:///etc/passwd", "gopher://shop.test", "http://", "http://:80"),
        *("http://a@shop.test", "http://shop.test\\@other.test", "http://shop.test/#x"),
        *("http://shop.test:0", "http://shop.test:65536", "http://shop.test:x", "http://[::1"),
        *("http://shop.test/a b", "http://shop.test/\r\nx: y", "http://shöp.test", "http://a..b"),
        *("http://[fe80::1%25eth0]/", f"http://{'a' * 64}.test", "http://%6cocalhost"),
    ],
)
def test_an_odd_url_is_refused(url):
    with refused("validation_error", "url"):
        target_of(url)


async def test_a_url_is_checked_when_it_is_saved(sqlite_url):
    names = {"good.test": PUBLIC, "mixed.test": [*PUBLIC, "10.0.0.1"], "2130706433": ["127.0.0.1"]}
    async with open_in(sqlite_url, webhooks=webhooks_with(names)) as runtime:
        shop = await runtime.workspace()
        await shop.datastores.create("orders")  # It has no events, so nothing is ever posted.
        await shop.webhooks.create("a", "https://good.test/", "orders")
        await shop.webhooks.create("b", "https://not-yet.test/", "orders")
        for host in ("mixed.test", "2130706433", "127.0.0.1", "[::ffff:10.0.0.1]"):
            with refused("validation_error", "url", saying="--webhook-allow"):
                await shop.webhooks.create("c", f"http://{host}/", "orders")
            with refused("validation_error", "url"):
                await shop.webhooks.update("a", url=f"http://{host}/")
        assert (await shop.webhooks.get("a")).url == "https://good.test/"


async def test_saving_names_that_never_resolve_holds_up_no_delivery():
    stuck, released = [], threading.Event()

    def resolve(host):
        if host == "stuck.test":
            stuck.append(host)
            released.wait(20)
        return PUBLIC

    guard = Guard(AddressRules(), resolve)
    async with trio.open_nursery() as nursery:
        for _ in range(LOOKUPS):
            nursery.start_soon(guard.check, "https://stuck.test/")
        await trio.testing.wait_all_tasks_blocked()
        with trio.move_on_after(3) as waited:
            assert await guard.addresses_of("good.test") == PUBLIC
        released.set()
    assert stuck and not waited.cancelled_caught
