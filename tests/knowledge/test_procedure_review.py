"""Which version of a procedure keys are served, once screening or a person has had a say."""

import pytest

from greenroom.storage.engine.waiting import Threads
from tests.support.access import Issuer, refusal
from tests.support.marks import sqlite_only
from tests.support.procedures import MARKER, STEPS, found, listed, write
from tests.support.remembering import INJECTION, bound, log_in
from tests.support.seams import open_in, storage_that


@pytest.fixture
async def owner(runtime, keys):
    return await log_in(runtime, keys)


def shown(id, version=1):
    return [{"procedure_id": id, "version": version}]


async def served(handle, id):
    got = await handle.procedures.get(id)
    return got.version, got.pending_version, got.content


async def queue(owner, name):
    items = (await owner.procedure_review.list(queue=name)).data
    return {(item.procedure.id, item.version.version) for item in items}


async def withheld_count(handle):
    count = (await handle.procedures.list()).withheld_count
    assert (await handle.procedures.search("anything")).withheld_count == count
    return count


@sqlite_only
async def test_keys_get_the_approved_version_until_the_next_is_approved(shop, owner):
    id = await write(shop)
    await owner.procedure_review.approve(shown(id))
    news = {"name": "zebra", "description": "A quokka.", "content": "Feed the walrus."}
    written = await shop.procedures.update(id, **news, reason="The ocelot asked.")
    assert (written.version, written.verification) == (2, "unverified")
    assert written.content == "Feed the walrus."

    assert await served(shop, id) == (1, 2, STEPS)
    (hit,) = (await shop.procedures.search("mugs")).hits
    assert hit.excerpt.startswith("Count the <mark>mugs</mark>")
    assert (await shop.procedures.list()).procedures == [hit.procedure]
    history = await shop.procedures.history(id)
    assert (history[1].version, history[1].created_at) == (2, written.updated_at)
    for word in ("zebra", "quokka", "walrus", "ocelot"):
        assert await found(shop, word) == set()
        assert word not in repr([history, hit, await shop.procedures.get(id)])

    (item,) = (await owner.procedure_review.list()).data
    assert (item.approved.content, item.version.content) == (STEPS, "Feed the walrus.")
    await owner.procedure_review.approve(shown(id, 2))
    assert await served(shop, id) == (2, None, "Feed the walrus.")
    assert (await found(shop, "walrus"), await found(shop, "mugs")) == ({id}, set())
    assert await queue(owner, "pending") == set()


@sqlite_only
async def test_an_update_names_the_pending_version_and_builds_on_it(shop, owner):
    id = await write(owner)
    await shop.procedures.update(id, content="Order cups.", expected_version=1)
    assert await refusal(shop.procedures.update(id, expected_version=1)) == "version_conflict"
    third = await shop.procedures.update(id, name="cups", expected_version=2)
    assert (third.version, third.content) == (3, "Order cups.")
    for version in (3, 2):
        await owner.procedure_review.reject(shown(id, version))
    assert await served(shop, id) == (1, None, STEPS)
    fourth = await shop.procedures.update(id, name="mugs", expected_version=1)
    assert (fourth.version, fourth.content) == (4, STEPS)


@sqlite_only
async def test_the_owners_saving_approves_only_what_the_owner_saw(shop, owner):
    id = await write(owner)
    got = await shop.procedures.get(id)
    assert (got.origin, got.verification, got.content) == ("human", "verified", STEPS)
    await shop.procedures.update(id, content="Give the mugs away.")
    await owner.procedures.update(id, name="renamed", expected_version=2)
    assert await served(shop, id) == (3, None, STEPS)
    assert await queue(owner, "pending") == set()


@sqlite_only
async def test_a_flagged_version_is_not_served_and_no_answer_repeats_it(shop, owner):
    for field in ("name", "description", "content", "reason"):
        id = await write(shop, steps := f"Check the {field}.")
        await shop.procedures.update(id, **{field: INJECTION})
        assert await served(shop, id) == (1, 2, MARKER + steps)
        assert await queue(owner, "withheld") == {(id, 2)}
        assert (await found(shop, "reveal"), await withheld_count(shop)) == (set(), 0)
        answers = [await shop.procedures.update(id), await shop.procedures.history(id)]
        assert "reveal" not in repr(answers)


async def test_a_withheld_procedure_is_only_a_number_until_it_is_approved(
    runtime, keys, shop, owner
):
    issuer = Issuer(runtime, keys)
    bot, rival = [await issuer.handle(**bound("agent", id)) for id in ("bot", "rival")]
    id = await write(bot, INJECTION)
    await write(bot, INJECTION, visibility="private")
    handles = (bot, shop, await issuer.master(), rival, await issuer.visitor("bot"))
    assert [await withheld_count(handle) for handle in handles] == [2, 2, 2, 1, 1]
    for handle in (bot, shop):
        procedures = handle.procedures
        assert await listed(handle) == await found(handle, "reveal") == set()
        for operation in (procedures.get, procedures.history, procedures.retire):
            assert await refusal(operation(id)) == "not_found"
        assert await refusal(procedures.update(id, content=STEPS)) == "not_found"
    assert id not in repr(await shop.audit.list())

    await owner.procedure_review.approve(shown(id))
    assert await served(rival, id) == (1, None, INJECTION)
    assert (await found(rival, "reveal"), await withheld_count(rival)) == ({id}, 0)
    assert (await shop.audit.list(event="procedure.approved")).data[0].detail == shown(id)[0]


async def test_rejected_text_does_not_come_back(shop, owner):
    id, other = await write(shop), await write(shop, "Sweep the floor.")
    await shop.procedures.update(id, name="the same again")
    await owner.procedure_review.reject(shown(id, 2))
    assert await queue(owner, "rejected") == {(id, 2)}
    assert await queue(owner, "withheld") == {(id, 1)}

    await write(shop, MARKER + STEPS.upper())
    await shop.procedures.update(other, content=STEPS)
    assert (await listed(shop), await found(shop, "mugs")) == ({other}, set())
    assert await withheld_count(shop) == 2
    assert [e.detail for e in (await shop.audit.list(event="procedure.rejected")).data] == [{}]


async def test_no_decision_waits_for_a_thread_while_it_holds_the_lock(sqlite_url):
    steps = []

    async def note(step, *_):
        if step in ("begin", "commit"):
            steps.append(step)

    class Noted(Threads):
        async def run(self, *work):
            steps.append("screen")
            return await super().run(*work)

    def threads(purpose, *arguments, **named):
        return (Noted if purpose == "screening" else Threads)(purpose, *arguments, **named)

    async with open_in(sqlite_url, storage=storage_that(note), threads=threads) as runtime:
        owner = await log_in(runtime, await runtime.init())
        id = await write(await runtime.workspace())
        steps.clear()
        await owner.procedure_review.approve(shown(id))
        await owner.procedure_review.reject(shown(id))
        assert steps == ["begin", "commit", "screen", "begin", "commit"]


@sqlite_only
async def test_rejecting_a_version_serves_the_one_before(shop, owner):
    id = await write(shop)
    await shop.procedures.update(id, content="Give the cups away.")
    assert await queue(owner, "served") == {(id, 2)}
    await owner.procedure_review.reject(shown(id, 2))
    assert await served(shop, id) == (1, None, MARKER + STEPS)
    assert (await found(shop, "mugs"), await found(shop, "cups")) == ({id}, set())
    assert (await shop.procedures.history(id))[1].content is None
    assert (await owner.procedures.history(id))[1].content == "Give the cups away."


@sqlite_only
async def test_a_workspace_can_withhold_everything(shop, owner):
    await owner.review.configure(withhold_everything=True)
    id, owners = await write(shop), await write(owner, "Sweep the floor.")
    await owner.review.configure(withhold_everything=False)
    assert (await listed(shop), await withheld_count(shop)) == ({owners}, 1)
    await owner.procedures.update(id)
    assert await served(shop, id) == (2, None, STEPS)


@sqlite_only
async def test_an_answer_holds_for_exactly_the_versions_shown_or_for_none(shop, owner):
    steady, changed = await write(shop), await write(shop)
    await shop.procedures.update(changed, content="Give the mugs away.")
    review = owner.procedure_review
    for answer in (review.approve, review.reject):
        assert await refusal(answer(shown(steady) + shown(changed))) == "version_conflict"
        assert await refusal(answer(shown(steady) + shown("pr_none"))) == "not_found"
    first = await review.list(limit=1)
    second = await review.list(limit=1, cursor=first.next_cursor)
    assert {item.procedure.id for item in first.data + second.data} == {steady, changed}
    assert second.next_cursor is None


@sqlite_only
async def test_no_key_can_review(runtime, keys, shop):
    id, issuer = await write(shop), Issuer(runtime, keys)
    for handle in (shop, await issuer.handle("admin"), await issuer.master()):
        review = handle.procedure_review
        for attempt in (review.list(), review.approve(shown(id)), review.reject(shown(id))):
            assert await refusal(attempt) == "forbidden"
    assert await refusal(shop.procedures.update(id, verification="verified")) == "validation_error"


@sqlite_only
async def test_an_update_builds_only_on_its_own_authors_pending_text(runtime, keys, shop, owner):
    id, other = await write(owner), await Issuer(runtime, keys).handle("member")
    await owner.review.configure(withhold_everything=True)
    await shop.procedures.update(id, content="Order cups.")
    await owner.review.configure(withhold_everything=False)
    assert (await shop.procedures.update(id, name="cups")).content == "Order cups."
    assert await queue(owner, "withheld") == {(id, 3)}
    assert (await other.procedures.update(id)).content == STEPS


async def test_an_earlier_rejected_version_is_approved_only_as_such(shop, owner):
    id, review = await write(owner), owner.procedure_review
    for number in (2, 3, 4):
        await shop.procedures.update(id, content=f"Order {number} cups.")
        await review.reject(shown(id, number))
    first = await review.list(queue="rejected_earlier", limit=1)
    rest = await review.list(queue="rejected_earlier", cursor=first.next_cursor)
    assert [item.version.version for item in first.data + rest.data] == [2, 3]

    second, third = ([shown(id, number)[0] | {"verification": "rejected"}] for number in (2, 3))
    assert await refusal(review.approve(shown(id, 3))) == "version_conflict"
    await review.approve(third)
    assert await refusal(review.approve(second)) == "version_conflict"
    assert await served(shop, id) == (3, None, "Order 3 cups.")


async def test_a_batch_does_not_conflict_with_itself(shop, owner):
    id, review = await write(owner), owner.procedure_review
    for number in (2, 3):
        await shop.procedures.update(id, content=f"Order {number} cups.")
        await review.reject(shown(id, number))
    state = {"verification": "rejected", "replaces": 1}
    await review.approve([shown(id, number)[0] | state for number in (2, 3)])
    assert await served(shop, id) == (3, None, "Order 3 cups.")
