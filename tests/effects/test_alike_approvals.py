"""Equal calls that need approval: which of them are one payment, and which are two."""

from itertools import pairwise

from msgspec import UNSET

import greenroom
from greenroom.runtime.ids import now_ms
from greenroom.testing import together
from tests.support.refunds import TOOL, arguments, ask, paid, refund, set_up
from tests.support.seams import open_in


async def alike(shop):
    return [each.alike for each in (await shop.approvals.list(status="pending")).data]


async def test_each_idempotency_key_has_its_own_request_and_its_own_payment(shop, owner, issuer):
    await set_up(shop)
    agent, keys = await issuer.handle(), ["invoice-1", "invoice-2", "invoice-3"]
    ids = [await ask(agent, idempotency_key=key) for key in keys]
    assert len(set(ids)) == 3
    assert [await ask(agent, idempotency_key=key) for key in keys] == ids

    await owner.approvals.approve(ids[0], 1)
    assert (await refund(agent, idempotency_key="invoice-2")).error_code == "approval_required"
    await owner.approvals.approve(ids[1], 1)
    await owner.approvals.reject(ids[2], 1)
    calls = [await refund(agent, idempotency_key=key) for key in keys]
    assert [call.error_code for call in calls] == [None, None, "approval_rejected"]
    assert (len({call.id for call in calls}), await paid(shop)) == (3, 2)


async def test_the_owner_is_told_of_equal_requests_that_wait_or_were_paid_meanwhile(
    shop, owner, issuer, clock
):
    await set_up(shop)
    agent = await issuer.handle()
    ids = [await ask(agent, idempotency_key=key) for key in "abc"]
    await ask(agent, "huge")
    assert await alike(shop) == [2, 2, 2, UNSET]
    assert [each.alike for each in (await owner.approvals.to_review()).data] == [2, 2, 2, 0]
    assert (await agent.approvals.get(ids[0])).alike is UNSET
    await owner.approvals.reject(ids[0], 1)
    await owner.approvals.approve(ids[1], 1)
    assert (await shop.approvals.get(ids[2])).alike == 1

    await owner.approvals.reject(ids[2], 1)
    clock.at_ms = now_ms() + 1000
    await ask(agent)
    assert await alike(shop) == [UNSET, UNSET]


async def test_a_call_without_a_key_gets_the_oldest_equal_request_that_waits(shop, owner, clock):
    await set_up(shop)
    clock.at_ms = now_ms()
    first = await ask(shop)
    clock.at_ms += 1000
    later = [await ask(shop, idempotency_key=key) for key in "abc"]
    assert (await ask(shop), first in later) == (first, False)
    clock.at_ms += 3_599_000  # The first has just expired.
    assert await ask(shop) == later[0]
    await shop.records.put("orders", "large", {"cents": 1})  # A run would pay at once.
    for ending, waiting in pairwise(later):
        _, *ids = await together(owner.approvals.reject(ending, 1), *(ask(shop) for _ in range(8)))
        assert set(ids) <= {ending, waiting}
        assert await ask(shop) == waiting
    assert await paid(shop) == 0


async def test_a_crowd_on_two_servers_makes_one_request_for_each_key(shop, database_url):
    await set_up(shop)
    async with open_in(database_url) as second:
        shops = [shop, await second.workspace()]
        ids = await together(*(ask(shops[n % 2], idempotency_key=f"k{n % 5}") for n in range(20)))
        assert ids == ids[:5] * 4 and len(set(ids)) == 5
        assert set(await together(*(ask(shops[n % 2]) for n in range(8)))) == {min(ids)}
        assert len(set(await together(*(ask(shops[n % 2], "huge") for n in range(8))))) == 1


async def test_the_key_that_a_client_makes_for_its_retries_counts_as_none(shop, url, keys):
    await set_up(shop)
    async with greenroom.connect_async(url, keys.api_key) as client:
        first = await ask(client)
        batch = await client.tools.call_many([{"name": TOOL, "arguments": arguments()}] * 2)
        assert {await ask(client), *(call.approval_id for call in batch.data)} == {first}
        assert await ask(client, idempotency_key="invoice-1") != first
        assert await alike(client) == [1, 1]
