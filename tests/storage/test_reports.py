"""Reports have connections of their own, and a deadline."""

import pytest
import trio

from greenroom import GreenroomError
from greenroom.storage.access.audit import SQL
from greenroom.storage.engine.opening import StorageEnvironment, open_database
from greenroom.storage.engine.statements import Statement
from tests.support.checkouts import register_tally, together, until
from tests.support.remembering import runs
from tests.support.seams import open_in, storage_that

REPORTS = (SQL.total_usage, SQL.count_calls, SQL.recent_calls, SQL.list_usage, SQL.list_audit)
ENDLESS = Statement(
    "endless",
    "WITH RECURSIVE up(n) AS (SELECT 1 UNION ALL SELECT n FROM up) SELECT count(*) FROM up",
)


def reports_of(shop):
    return [
        shop.usage.summary(),
        shop.usage.calls(),
        shop.audit.recent_calls(),
        shop.usage.list(name="function__rare"),
        shop.audit.list(event="record.deleted"),
    ]


async def test_slow_reports_leave_calls_key_checks_and_other_workspaces_alone(database_url):
    held, released, is_holding = [], trio.Event(), True

    async def hold(step, *arguments):
        if is_holding and any(runs(statement, arguments) for statement in REPORTS):
            held.append(step)
            await released.wait()

    async with open_in(database_url, storage=storage_that(hold)) as runtime:
        keys, shop = await runtime.init(), await runtime.workspace()
        other = await runtime.workspace("other")
        await register_tally(shop)

        async def meanwhile():
            nonlocal is_holding
            await until(lambda: held)
            admin = await runtime.authenticate(keys.api_key)
            assert (await admin.call("function__tally")).status == "succeeded"
            assert await admin.records.get("tally", "N-1")
            await runtime.check_health()
            assert len(held) == 1
            is_holding = False
            assert (await other.usage.summary()).data == []
            released.set()

        answers = await together(meanwhile(), *(r for _ in range(4) for r in reports_of(shop)))
    assert not [answer for answer in answers if isinstance(answer, GreenroomError)]


async def test_a_report_is_stopped_at_its_deadline_and_frees_its_connection(database_url):
    hasty = StorageEnvironment(report_seconds=0.2)
    async with open_database(database_url, hasty) as database:
        reports = database.reports("ws")
        with pytest.raises(GreenroomError, match=r"took over 0\.2 s") as caught:
            await reports.rows(ENDLESS())
        assert caught.value.code == "unavailable"
        assert await reports.rows(SQL.count_calls(workspace_id="ws")) == []


async def test_a_count_of_calls_can_be_bounded_to_the_latest(shop):
    await register_tally(shop)
    for _ in range(4):
        await shop.call("function__tally")
        await trio.sleep(0.003)
    assert await shop.audit.start_of_latest_calls(4) is None
    since = await shop.audit.start_of_latest_calls(2)
    assert await shop.usage.calls(since=since) == {"function__tally": 3}  # With the one at `since`.
    assert await shop.audit.start_of_latest_calls(2, until=since) is None
