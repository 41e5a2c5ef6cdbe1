"""A test's events go only where the test has said that they may."""

import pytest
import trio

from greenroom.actors.effects.guard import Guard, NotNamed
from greenroom.runtime.effects.addresses import AddressRules
from greenroom.testing import open_scratch
from tests.support.deployments import function
from tests.support.receivers import receiving


async def test_a_scratch_runtime_posts_only_to_the_hosts_that_it_names(tmp_path):
    async def attempted(shop, name):
        while not any(each.attempts for each in (await shop.webhooks.deliveries(name)).data):
            await trio.sleep(0.02)
        return (await shop.webhooks.deliveries(name)).data[0]

    async with receiving() as receiver:
        hooks = {"named": "127.0.0.1", "other": "localhost"}  # Both lead to the receiver.
        (tmp_path / "greenroom.toml").write_text(
            "[datastores.sales]\n"
            + "".join(
                f'[webhooks.{name}]\ndatastore = "sales"\n'
                f'url = "http://{host}:{receiver.port}/{name}"\n'
                for name, host in hooks.items()
            )
        )
        async with open_scratch(tmp_path, webhook_allow=["127.0.0.1", "::1"]) as scratch:
            shop = scratch.admin
            emit = {"op": "emit", "datastore": "sales", "type": "sold", "data": {}}
            await shop.functions.create(**function("sell", {}, emit, writes=["sales"]))
            await shop.call("function__sell")
            assert (await attempted(shop, "named")).status == "delivered"
            assert "webhook_allow" in (await attempted(shop, "other")).last_error
    assert [post.path for post in receiver.posts] == ["/named"]


async def test_a_host_that_is_not_named_is_saved_and_never_looked_up():
    looked_up = []

    def resolve(host):
        looked_up.append(host)
        return ["127.0.0.1"]

    guard = Guard(AddressRules(["mine.test"]), resolve, only_named=True)
    for host in ("mail.test", "127.0.0.1"):
        await guard.check(f"https://{host}/")
        with pytest.raises(NotNamed):
            await guard.addresses_of(host)
    assert await guard.addresses_of("mine.test") == ["127.0.0.1"]
    assert looked_up == ["mine.test"]
