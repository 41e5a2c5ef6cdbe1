"""How large the next wave is and how boldly it goes, from how the last ones went."""

from greenroom.runtime.engine.keys import ReadKey, Verdict
from greenroom.runtime.engine.wave import (
    CHANGED_ENTRIES,
    LOADED_BYTES,
    RUNNING_SECONDS,
    Wave,
)
from greenroom.runtime.records import CounterKey

# A wave of more gains nothing, and its statement would be large.
MOST_JOBS = 256
# Half a crowd of this many is a wave that is worth its own round trips. Halves of 32 were not.
HALVED_CROWD = 128
# Above this a job is mostly its module's run. Below, it is mostly Python's work.
SLOW_JOB_SECONDS = 0.005
# For how many waves a loss is remembered.
CAUTIOUS_WAVES = 8


class Strategy:
    def __init__(self) -> None:
        self._most_jobs = MOST_JOBS // 4
        self._seconds_per_job = 0.0
        self._counters: set[CounterKey] = set()
        self._has_just_lost = False
        self._waves_to_lock = 0
        self._waves_to_doubt = 0

    @property
    def has_slow_jobs(self) -> bool:
        return self._seconds_per_job > SLOW_JOB_SECONDS

    @property
    def locks_first(self) -> bool:
        """A wave that locks before it reads cannot be overtaken, and so wastes no runs."""
        return self._waves_to_lock > 0

    def wave_size(self, waiting: int) -> int:
        """A crowd goes in halves, so that one is played while the other commits."""
        if waiting < HALVED_CROWD or self.locks_first:
            return self._most_jobs
        return min(self._most_jobs, (waiting + 1) // 2)

    def likely_needed(self, wave: Wave) -> list[ReadKey]:
        """Worth loading along with other keys: a job names its counter only after its run."""
        return [
            key
            for key in self._counters
            if key.datastore in wave.datastores
            and key not in wave.read_set
            and key not in wave.snapshot.values
        ]

    def doubts(self, wave: Wave) -> bool:
        """Whether to load what the wave guessed, which is cheaper than a commit that fails."""
        if self._waves_to_doubt:
            return bool(wave.guessed)
        return any(type(key) is CounterKey for key in wave.guessed)

    def measure(self, wave: Wave) -> None:
        """Only as many jobs are taken as can run in time, so that none is planned in vain."""
        self._seconds_per_job = wave.seconds / len(wave.outcomes)
        fullness = max(
            self._seconds_per_job / RUNNING_SECONDS,
            wave.loaded_bytes / len(wave.jobs) / LOADED_BYTES,
            wave.entries.count / len(wave.outcomes) / CHANGED_ENTRIES,
            0.5 / MOST_JOBS,
        )
        self._most_jobs = max(1, int(0.5 / fullness))

    def won(self, wave: Wave) -> None:
        self._has_just_lost = False
        self._waves_to_lock = max(0, self._waves_to_lock - 1)
        self._waves_to_doubt = max(0, self._waves_to_doubt - 1)
        if wave.written:
            self._counters = {key for key in wave.changes if type(key) is CounterKey}

    def lost(self, wave: Wave, verdict: Verdict) -> None:
        # One that only trusted an old snapshot has met no rival yet, and will load this time.
        has_raced = (
            verdict is Verdict.OVERTAKEN
            and wave.loads
            and (wave.written or wave.searches.revisions)
        )
        if has_raced or self._has_just_lost:
            self._waves_to_lock = CAUTIOUS_WAVES
        if verdict is Verdict.WRONG_GUESS:
            self._waves_to_doubt = CAUTIOUS_WAVES
        self._has_just_lost = True

    def ran_long_under_locks(self) -> None:
        """Such waves hold locks only when they must."""
        self._waves_to_lock = 0
