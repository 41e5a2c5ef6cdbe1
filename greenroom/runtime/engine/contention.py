"""How large the next wave is, where it executes and when it locks, from how the last ones went.

These are only hints. Whatever they say, a commit's check decides what takes effect.
"""

from greenroom.runtime.engine.commit import Commit, Verdict
from greenroom.runtime.engine.transaction import LOOP_FUEL, SHARED_FUEL
from greenroom.runtime.engine.wave import CHANGED_ENTRIES, LOADED_BYTES, RUNNING_SECONDS, Usage
from greenroom.runtime.keys import Key
from greenroom.runtime.records import CounterKey

# A wave of more gains nothing, and its statement would be large.
MOST_JOBS = 256
# When this many are waiting, a wave takes half, so the rest can execute while that half commits.
HALVED_FROM = 32
# Above this a job is mostly its module's run. Below, it is mostly Python's work.
SLOW_JOB_SECONDS = 0.005
# For how many waves a lost check is remembered.
CAUTIOUS_WAVES = 8
# A function whose jobs take less than this executes on the event loop. They hold the interpreter's
# lock anyway, so a thread would only add hand-overs.
BRIEF_SECONDS = 0.002
# One that holds up the loop for this long all the same is kept off it for so many waves.
STALL_SECONDS, PROBATION_WAVES = 0.02, 200


class ContentionPolicy:
    def __init__(self, *, in_halves: bool) -> None:
        self._in_halves = in_halves
        # Worth loading along with other keys, since a job names its counter only after its run.
        self.hints: list[Key] = []
        self._most_jobs = MOST_JOBS // 4
        self.seconds_per_job = 0.0
        self._has_just_lost = False
        self._waves_to_lock = 0
        self._waves_to_verify = 0

    @property
    def has_slow_jobs(self) -> bool:
        return self.seconds_per_job > SLOW_JOB_SECONDS

    @property
    def locks_first(self) -> bool:
        """A wave that locks before it reads meets no conflict, and so wastes no runs."""
        return self._waves_to_lock > 0

    def wave_size(self, waiting: int) -> int:
        if waiting < HALVED_FROM or self.locks_first or not self._in_halves:
            return self._most_jobs
        return min(self._most_jobs, (waiting + 1) // 2)

    def verifies(self, commit: Commit) -> bool:
        """Whether to load what was guessed first, which is cheaper than a commit that fails."""
        if self._waves_to_verify:
            return bool(commit.unverified)
        return any(type(key) is CounterKey for key in commit.unverified)

    def measure(self, usage: Usage, offered: int, executed: int) -> None:
        """Only as many jobs are taken as can run in time, so that none is planned in vain."""
        self.seconds_per_job = (usage.seconds + usage.waited_seconds) / executed
        fullness = max(
            self.seconds_per_job / RUNNING_SECONDS,
            usage.loaded_bytes / offered / LOADED_BYTES,
            usage.entries / executed / CHANGED_ENTRIES,
            0.5 / MOST_JOBS,
        )
        self._most_jobs = max(1, int(0.5 / fullness))
        for plan, timing in usage.timings.items():
            if timing.fuel is not None:
                plan.is_slow = timing.fuel > SHARED_FUEL
            if timing.seconds_on_loop > STALL_SECONDS:
                plan.waves_until_brief = PROBATION_WAVES
            elif (
                timing.seconds > BRIEF_SECONDS
                or (timing.fuel or 0) >= LOOP_FUEL
                or timing.has_searched
            ):
                plan.waves_until_brief = max(plan.waves_until_brief, 1)
            else:
                plan.waves_until_brief = max(plan.waves_until_brief - 1, 0)

    def won(self, commit: Commit) -> None:
        self._has_just_lost = False
        self._waves_to_lock = max(0, self._waves_to_lock - 1)
        self._waves_to_verify = max(0, self._waves_to_verify - 1)
        if commit.written:
            self.hints = [key for key in commit.writes if type(key) is CounterKey]

    def lost(self, commit: Commit, verdict: Verdict, *, has_loaded: bool) -> None:
        # A wave that only trusted an old cache has not lost a race. Its retry will load.
        has_raced = (
            has_loaded and verdict is Verdict.CONFLICT and (commit.written or commit.searched)
        )
        if has_raced or self._has_just_lost:
            self._waves_to_lock = CAUTIOUS_WAVES
        if verdict is Verdict.WRONG_GUESS:
            self._waves_to_verify = CAUTIOUS_WAVES
        self._has_just_lost = True

    def ran_long_under_locks(self) -> None:
        """Such waves hold locks only when they must."""
        self._waves_to_lock = 0
