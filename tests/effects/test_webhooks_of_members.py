"""What becomes of an admin's webhooks when the owner takes that role away."""

import pytest

from tests.support.databases import sql
from tests.support.events import emit, furnish
from tests.support.functions import apply
from tests.support.members import Team
from tests.support.receivers import receiving
from tests.support.seams import webhooks_with
from tests.support.webhooks import LOOPBACK, QUICK, settled

pytestmark = pytest.mark.environment(settings=LOOPBACK, webhooks=webhooks_with(**QUICK))

ADMIN = "admin@example.com"


async def disabled(shop):
    found = (await shop.webhooks.list()).data
    return {each.name: each.disabled_reason for each in found if not each.enabled}


@pytest.mark.parametrize("change", ["removed", "demoted"])
async def test_the_webhooks_that_a_former_admin_aimed_are_disabled(runtime, keys, shop, change):
    await furnish(shop)
    team = await Team.of(runtime, keys)
    admin = await team.join("admin")
    made = await (await team.outside(ADMIN)).keys.create(keys.workspace_id, "theirs", role="admin")
    by_key = await runtime.authenticate(made.secret)
    async with receiving() as ours, receiving() as theirs:
        await admin.webhooks.create("made", theirs.url, "orders")
        # Whoever sends a URL back as it is has not set it.
        await shop.webhooks.update("made", url=theirs.url, types=["order.*"])
        await by_key.deployments.apply(
            webhooks={"deployed": {"url": theirs.url, "datastore": "orders"}}
        )
        for name in ("turned", "url"):
            await shop.webhooks.create(name, ours.url, "orders")
        await by_key.webhooks.update("turned", url=theirs.url)
        await admin.webhooks.update("url", url=ours.url, types=["order.*"])
        await admin.webhooks.create("taken-over", theirs.url, "orders")
        await shop.webhooks.update("taken-over", url=ours.url)

        await (team.remove(ADMIN) if change == "removed" else team.update(ADMIN, role="viewer"))
        reason = f"Its URL was set by {ADMIN}, who is no longer an admin."
        assert await disabled(shop) == dict.fromkeys(["deployed", "made", "turned"], reason)
        assert len((await shop.audit.list(event="webhook.disabled")).data) == 3
        await apply(shop, emit())
        for name in ("url", "taken-over"):
            await settled(shop, [("delivered", 1)], name)
        assert not theirs.posts

        await shop.webhooks.update("made", enabled=True)
        if change == "demoted":
            await team.update(ADMIN, groups=["finance"])
        await settled(shop, [("delivered", 1)], "made")
        assert "made" not in await disabled(shop)


async def test_so_is_one_whose_origin_the_audit_has_forgotten(
    runtime, keys, shop, clock, database_url
):
    await furnish(shop)
    team = await Team.of(runtime, keys)
    older = await shop.webhooks.create("older", "http://127.0.0.1:9", "orders")
    clock.at_ms = older.updated_at + 1
    await (await team.join("admin")).webhooks.create("newer", "http://127.0.0.1:9", "orders")
    sql(database_url, "DELETE FROM audit")
    await team.remove(ADMIN)
    ((name, reason),) = (await disabled(shop)).items()
    assert name == "newer" and "may have been set" in reason
