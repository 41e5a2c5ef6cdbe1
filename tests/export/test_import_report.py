"""An import counts what waits for review, and what it did not bring."""

import trio

from tests.support import guests, timers
from tests.support.checkouts import register
from tests.support.commands import command
from tests.support.furnishing import furnish, load, written
from tests.support.remembering import staffed


async def test_lost_approvals_and_what_waits_for_review_are_counted(database_url):
    async with staffed(database_url) as (shop, owner, issuer):
        await furnish(shop, owner, issuer)
        content = await written(issuer.runtime.export_workspace, "default")
        kept = await load(issuer.runtime, content, "kept", keep_approvals=True)
        plain = await load(issuer.runtime, content, "plain")
    assert kept.not_brought == {}
    assert kept.for_review == {"memory": 2, "procedure": 2}
    assert kept.withheld == {"memory": 1, "procedure": 1}
    assert plain.not_brought == {"approval_of_memory": 2, "approval_of_procedure": 1}
    assert plain.for_review == {"memory": 4, "procedure": 2}
    assert plain.withheld == {"memory": 2, "procedure": 1}


async def test_what_no_export_holds_is_counted(runtime, shop):
    await timers.furnish(shop)
    await register(shop, "nightly", guests.answering({}), internal=True, cron="0 3 * * *")
    await register(shop, "logged", guests.answering({}), journal_days=1)
    await shop.call("function__logged")
    await shop.datastores.update("holds", history_days=1)
    await shop.records.put("holds", "k", {})
    await shop.files.create(b"content", "a.txt")
    await shop.webhooks.create("mail", "https://mail.test/", "holds", ["a"])
    await shop.webhooks.update("mail", enabled=False)
    events = [{"op": "emit", "datastore": "holds", "type": type, "data": {}} for type in "aab"]
    await timers.hold(shop, timers.schedule("a", after_ms=3_600_000), *events)
    content = await written(runtime.export_workspace, "default")
    assert (await load(runtime, content, "copy", without_timers=True)).not_brought == {
        "webhook": 1,
        "pending_delivery": 2,
        "history_entry": 1,
        "journal_entry": 1,
        "file": 1,
        "schedule": 1,
        "cron": 1,
    }


def test_the_command_says_it(sqlite_url, tmp_path):
    async def export():
        async with staffed(sqlite_url) as (shop, owner, issuer):
            await furnish(shop, owner, issuer)
            return await written(issuer.runtime.export_workspace, "default")

    (file := tmp_path / "shop.jsonl").write_bytes(trio.run(export))
    said = command("import", "--database", sqlite_url, "--workspace", "copy", file).stderr
    assert "wait for review: memory 4, procedure 2." in said
    assert "agents are not served: memory 2, procedure 1." in said
    assert "approval of memory 2, approval of procedure 1." in said and "--keep-approvals" in said
