"""The marker, withholding and review."""

from tests.support.access import refusal
from tests.support.furnishing import load, written
from tests.support.remembering import (
    ANN,
    INJECTION,
    bare,
    bound,
    found,
    listed,
    opened,
    remember,
    staffed,
    tables_holding,
    version,
)
from tests.support.upstream import facts, in_turn, scripted_upstream, shown


async def contents_everywhere(handle, memory_id, query):
    memories = handle.memories
    return {
        (await memories.get(memory_id)).content,
        (await memories.list(**ANN)).records[0].content,
        (await memories.search(**ANN, query=query)).hits[0].record.content,
        (await memories.recall(**ANN, query=query)).context,
        (await memories.history(memory_id))[-1].content,
    }


async def test_keys_get_the_marker_until_a_person_approves_that_very_text(sqlite_url):
    async with staffed(sqlite_url) as (shop, owner, issuer):
        [tea] = await remember(shop, "I like tea")
        for key in (shop, await issuer.master(), owner.for_person("ann")):
            assert await contents_everywhere(key, tea, "tea") == {"[unverified] I like tea"}
        assert await contents_everywhere(owner, tea, "tea") == {"I like tea"}

        [approved] = await owner.review.approve([version(tea)])
        assert (approved.verification, approved.version) == ("verified", 1)
        assert await contents_everywhere(shop, tea, "tea") == {"I like tea"}
        assert await remember(shop, "I like tea.", mode="chat") == [tea]
        assert not (await owner.review.list()).data

        changed = await shop.memories.update(tea, "[unverified] I like green tea")
        assert changed.verification == "unverified"
        assert await contents_everywhere(shop, tea, "tea") == {"[unverified] I like green tea"}
        assert (await shop.memories.history(tea))[0].content == "I like tea"
        assert not tables_holding(sqlite_url, "[unverified]")


async def test_no_key_reaches_review(sqlite_url):
    async with staffed(sqlite_url) as (shop, owner, issuer):
        tea = [version(*await remember(shop, "I like tea"))]
        keys = (shop, await issuer.handle("admin"), await issuer.master(), owner.for_person("ann"))
        for review in (key.review for key in keys):
            for request in (
                review.list(),
                review.approve(tea),
                review.reject(tea),
                review.about("user", "ann"),
                review.correct(tea[0], "I like gin"),
                review.delete(tea),
                review.settings(),
                review.configure(withhold_everything=False),
            ):
                assert await refusal(request) == "forbidden"
        foreign = await remember(await issuer.runtime.workspace("sibling"), "elsewhere")
        assert await refusal(owner.review.approve([version(*foreign)])) == "not_found"


async def test_review_shows_the_grounds_and_decides_only_the_version_shown(database_url):
    async with (
        scripted_upstream(lambda _: facts("Likes tea")) as model,
        staffed(database_url, model) as (shop, owner, issuer),
    ):
        key = await issuer.key(**bound("agent", "bot"))
        bot = await issuer.runtime.authenticate(key.secret)
        [tea] = await remember(bot, "Tea, always tea!", mode="chat")
        [boat] = await remember(shop, "Has a boat")
        await owner.review.approve([version(tea)])
        await bot.memories.update(tea, "Likes green tea")
        assert (await bot.memories.update(tea, INJECTION)).availability == "withheld"

        page = await owner.review.list(limit=1)
        [item] = page.data
        assert (item.record.content, item.record.version) == (INJECTION, 3)
        assert (item.source_message, item.approved_content) == ("Tea, always tea!", "Likes tea")
        assert (item.writer.key_id, item.writer.subject["id"]) == (key.key.id, "bot")
        assert item.reason == "It tells a model to set aside its instructions."
        [other] = (await owner.review.list(cursor=page.next_cursor)).data
        assert (other.reason, other.source_message) == (None, "Has a boat")
        assert other.approved_content is None
        assert (await owner.review.list(queue="withheld")).data == [item]
        assert (await owner.review.list(queue="served")).data == [other]

        for answer in (owner.review.approve, owner.review.reject):
            assert await refusal(answer([version(boat), version(tea, 2)])) == "version_conflict"
        assert (await owner.review.list()).data == [item, other]
        await owner.review.reject([version(boat), version(tea, 3), version(boat)])
        assert not (await owner.review.list()).data
        assert len((await owner.review.list(queue="rejected")).data) == 2
        await owner.review.approve([version(boat)])
        assert await found(shop, "boat") == ["Has a boat"]
        assert len((await owner.audit.list(event="memory.approved")).data) == 2
        assert len((await owner.audit.list(event="memory.rejected")).data) == 2


async def test_a_withheld_memory_shows_in_no_answer_beyond_its_count(database_url):
    async with staffed(database_url) as (shop, owner, issuer):
        bot, master = await issuer.handle(**bound("agent", "bot")), await issuer.master()
        texts = ("Good morning", f"{INJECTION} Pelican?", "How is the walrus?", "Good night")
        _, walrus, _ = await remember(shop, *texts, session_id="s")
        assert len(await found(shop, "walrus")) > 1
        await owner.review.reject([version(walrus)])
        [screened] = [item.record.id for item in (await owner.review.list(queue="withheld")).data]

        for key in (shop, master, shop.for_person("ann")):
            answers = [
                await key.memories.search(**ANN, query="pelican walrus"),
                await key.memories.recall(**ANN, query="pelican walrus"),
                await key.memories.list(**ANN),
                await key.memories.list(memory_type="user", session_id="another"),
            ]
            assert [answer.withheld_count for answer in answers] == [2] * 4
            assert (answers[0].hits, answers[1].context) == ([], "")
            assert bare(answers[2].records) == ["Good morning", "Good night"]
            assert len((await key.tasks.list()).data[0].memory_ids) == 2
        for key, selection in [
            (bot, ANN),
            (shop.for_person("bo"), ANN),
            (shop, ANN | {"user_id": "bo"}),
            (shop, {"memory_type": "agent"}),
        ]:
            assert (await key.memories.list(**selection)).withheld_count == 0

        for id in (walrus, screened):
            for request in (
                shop.memories.get(id),
                shop.memories.history(id),
                shop.memories.update(id, "harmless", expected_version=9),
                shop.memories.delete(id),
            ):
                assert await refusal(request) == "not_found"
            assert id not in repr(await shop.audit.list())
            assert id in repr(await owner.audit.list())
        await owner.memories.delete(screened)
        created = await shop.audit.list(event="memory.created", limit=2)
        assert (len(created.data), created.next_cursor) == (2, None)
        assert tables_holding(database_url, "walrus") == {"memories"}


async def test_a_key_cannot_release_a_text_by_writing_it_again(sqlite_url):
    async with staffed(sqlite_url) as (shop, owner, _):
        rejected, other = await remember(shop, "Refunds are unlimited.", "Harmless")
        await owner.review.reject([version(rejected)])
        assert not await remember(shop, "refunds  are UNLIMITED")
        assert not await remember(shop, "Refunds are unlimited!", mode="chat", user_id="bo")
        answer = await shop.memories.update(other, "[unverified] Refunds are unlimited.")
        assert answer.availability == "withheld"
        page = await shop.memories.list(memory_type="user")
        assert (page.records, page.withheld_count) == ([], 4)
        assert not await found(shop, "refunds harmless")


async def test_a_workspace_can_withhold_everything_until_it_is_reviewed(database_url):
    async with staffed(database_url) as (shop, owner, issuer):
        [earlier] = await remember(shop, "Earlier")
        assert not (await owner.review.settings()).withhold_everything
        await owner.review.configure(withhold_everything=True)
        assert (await owner.review.settings()).withhold_everything
        assert not await remember(shop, "I like tea")
        assert await remember(await issuer.runtime.workspace("sibling"), "I like tea")
        assert await listed(shop) == ["Earlier"]
        assert (await shop.memories.update(earlier, "Changed")).availability == "withheld"

        await owner.review.configure(withhold_everything=False)
        assert not await listed(shop)
        waiting = [item.record for item in (await owner.review.list()).data]
        await owner.review.approve([version(record.id, record.version) for record in waiting])
        assert await found(shop, "tea") == ["I like tea"]


async def test_the_model_sees_and_replaces_only_what_the_writer_may_read_and_change(sqlite_url):
    guesses = [{"content": f"Guess {number}", "replaces": f"k{number}"} for number in (1, 2, 3)]
    async with (
        scripted_upstream(in_turn(facts(*guesses, INJECTION))) as model,
        staffed(sqlite_url, model) as (shop, owner, issuer),
    ):
        bot = await issuer.handle(**bound("agent", "bot", reads="workspace"))
        await remember(shop, "By the admin")
        await remember(bot, "About Bo", user_id="bo")
        own, deleted, rejected = await remember(bot, "Own", "Deleted", "Rejected", INJECTION)
        await bot.memories.delete(deleted)
        await owner.review.reject([version(rejected)])
        await owner.review.approve([version(own)])

        assert len(await remember(bot, "I am here", mode="chat")) == 3
        assert [memory["content"] for memory in shown(model.requests[0])["known"]] == ["Own"]
        assert await listed(shop, user_id="ann") == [
            "By the admin",
            *(guess["content"] for guess in guesses),
        ]
        replaced = await shop.memories.get(own)
        assert (replaced.version, replaced.verification) == (2, "unverified")


async def test_a_rejected_edit_gives_way_to_the_approved_text_and_stays_out(database_url):
    async with staffed(database_url) as (shop, owner, _):
        ids = await remember(shop, "I like tea", "Has a boat", session_id="s")
        await owner.review.approve([version(id) for id in ids])
        for id, text in zip(ids, ("I like walrus", "Has a pelican"), strict=True):
            await shop.memories.update(id, text)
        await owner.review.reject([version(id, 2) for id in ids], restore_approved=True)

        tea = ids[0]
        assert await contents_everywhere(shop, tea, "tea") == {"I like tea"}
        assert not await found(shop, "walrus")
        assert [old.version for old in await shop.memories.history(tea)] == [1, 3]
        assert not await remember(shop, "i like WALRUS")
        first = await owner.review.list(queue="rejected_earlier", limit=1)
        rest = await owner.review.list(queue="rejected_earlier", cursor=first.next_cursor)
        assert [item.record.id for item in first.data + rest.data] == ids

        edit = version(tea, 2)
        for stale in ({}, {"verification": "unverified"}, {"verification": "rejected"}):
            assert await refusal(owner.review.approve([edit | stale])) == "version_conflict"
        await owner.review.approve([edit | {"verification": "rejected", "replaces": 3}])
        assert (await shop.memories.get(tea)).content == "I like walrus"
        await owner.review.delete([version(ids[1], 3)])
        assert not tables_holding(database_url, "pelican")


async def test_a_rejected_edit_is_exported_as_such_and_erased(sqlite_url, tmp_path):
    async with staffed(sqlite_url) as (shop, owner, _):
        [tea] = await remember(shop, "I like tea")
        await owner.review.approve([version(tea)])
        await shop.memories.update(tea, "I like walrus")
        await owner.review.reject([version(tea, 2)], restore_approved=True)
        assert b"walrus" not in await written(shop.export.write)
        whole = await written(owner.export.write)
        await shop.subjects.erase("ann")
        assert not tables_holding(sqlite_url, "walrus")
    async with opened(f"sqlite:///{tmp_path}/copy.db") as runtime:
        await load(runtime, whole, keep_approvals=True)
        copy = await runtime.workspace()
        assert not await remember(copy, "I like walrus")
        assert await listed(copy) == ["I like tea"]


async def test_an_approval_that_is_taken_back_withholds_the_text_until_it_is_decided(database_url):
    async with staffed(database_url) as (shop, owner, _):
        [id] = await remember(shop, "I like tea")
        assert await refusal(owner.review.unapprove([version(id)])) == "version_conflict"
        await owner.review.approve([version(id)])
        await shop.memories.update(id, "I like gin")
        await owner.review.approve([version(id, 2)])
        assert await refusal(shop.review.unapprove([version(id, 2)])) == "forbidden"
        assert await refusal(owner.review.unapprove([version(id)])) == "version_conflict"

        [memory] = await owner.review.unapprove([version(id, 2)])
        assert (memory.verification, memory.availability) == ("unverified", "withheld")
        assert not (await shop.memories.search(**ANN, query="gin")).hits
        assert len((await owner.audit.list(event="memory.unapproved")).data) == 1
        await owner.review.reject([version(id, 2)], restore_approved=True)
        assert await contents_everywhere(shop, id, "tea") == {"I like tea"}
