"""A shop that may post to loopback, and the deliveries of its webhooks."""

from contextlib import asynccontextmanager

from tests.support.events import eventually, furnish
from tests.support.functions import every_page
from tests.support.seams import open_in, webhooks_with

QUICK = {"poll_seconds": 0.02, "survey_seconds": 0.05, "stop_seconds": 0.1}
LOOPBACK = {"webhook_allow": ["127.0.0.1"]}


@asynccontextmanager
async def shop_on(url, *, settings=LOOPBACK, tuning=None, **environment):
    webhooks = webhooks_with(**QUICK | (tuning or {}))
    async with open_in(url, settings=settings, webhooks=webhooks, **environment) as runtime:
        shop = await runtime.workspace()
        if not (await shop.datastores.list()).data:
            await furnish(shop)
        yield shop


async def deliveries(shop, name="hook", **filters):
    return [
        each
        for page in await every_page(shop.webhooks.deliveries, name, **filters)
        for each in page
    ]


async def settled(shop, expected, name="hook"):
    """Waits for these statuses and numbers of attempts, and gives the deliveries."""

    async def states():
        return [(each.status, each.attempts) for each in await deliveries(shop, name)]

    await eventually(states, expected)
    return await deliveries(shop, name)
