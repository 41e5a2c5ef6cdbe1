"""A wave that is executed a second time, with fewer jobs, must still lock all that it checks."""

from dataclasses import replace

import pytest

from greenroom.runtime.clock import Clock
from greenroom.runtime.engine.commit import Commit
from greenroom.runtime.engine.job import Footprint
from greenroom.runtime.engine.wave import RUNNING_SECONDS, Wave
from greenroom.runtime.keys import DefinitionKey
from tests.support import guests
from tests.support.checkouts import register, together
from tests.support.histories.locking import LockWatch
from tests.support.seams import open_in, storage_that


class SlowingClock(Clock):
    """Once it `is_slow`, each job seems to take longer than a whole wave may."""

    is_slow, seconds = False, 0.0

    def thread_time(self):
        self.seconds += 2 * RUNNING_SECONDS * self.is_slow
        return self.seconds


def lock_by_the_jobs_and_check_by_the_reads(patch):
    """The two are derived apart, so a job that drops out leaves a check without its lock."""
    commit, footprint, checked = Wave.commit, Commit.footprint, {}

    def with_earlier_checks(wave):
        made = commit(wave)
        kept = checked.setdefault(wave, {})
        kept |= made.checks
        return replace(made, checks=dict(kept))

    def of_the_jobs(made):
        reads, writes = footprint(made)
        planned = {key for job in made.outcomes for key in job.plan.versions}
        return Footprint([k for k in reads if type(k) is not DefinitionKey or k in planned], writes)

    patch.setattr(Wave, "commit", with_earlier_checks)
    patch.setattr(Commit, "footprint", of_the_jobs)


@pytest.mark.parametrize("has_bug", [False, True])
async def test_a_job_that_drops_out_leaves_nothing_unlocked(sqlite_url, monkeypatch, has_bug):
    clock, watch, waves = SlowingClock(), LockWatch(), []

    async def before(step, *arguments):
        watch.note(step, *arguments)
        if step == "fetch" and arguments[0].values.get("counters"):
            clock.is_slow = True  # Step 3.
        elif step == "commit_alone":
            rows = arguments[1].rows.values()
            waves.append(str(list(rows)).count("function.called"))

    def counting(name):
        operations = [{"op": "counter", "datastore": "orders", "counter": name}]
        return guests.answering({"result": {}, "operations": operations})

    async with open_in(sqlite_url, clock=clock, storage=storage_that(before)) as runtime:
        shop = await runtime.workspace()
        await shop.datastores.create("orders")
        for name in ("first", "second"):
            await register(shop, name, counting(name), writes=["orders"])
            await shop.datastores.raise_counter("orders", name, 5)
            await shop.call(f"function__{name}", dry_run=True)  # Its plan and code are now cached.
        if has_bug:
            lock_by_the_jobs_and_check_by_the_reads(monkeypatch)
        clock.is_slow, waves[:] = False, []
        # 1. Both calls join one wave, and each guesses that its counter is unused.
        # 2. The committer loads the counters to verify those guesses.
        # 3. They were wrong, so the wave executes again. Its first job now fills it.
        # 4. It commits without the other job, which goes into the next wave.
        calls = await together(shop.call("function__first"), shop.call("function__second"))

    assert [call.runs for call in calls] == [1, 1] and waves == [1, 1]
    assert all('"value":6' in call.text for call in calls)
    assert bool(watch.missing) == has_bug
