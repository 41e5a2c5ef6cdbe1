"""From arguments to the checked output of an app's function, which reads as it runs.

A run leaves a log of its questions and their answers. Functions are deterministic, so while the
same questions get the same answers, another run would only repeat it. Each execution therefore
puts the log's questions to its own transaction first, and runs the function only from an answer
that is new. That also puts those reads among the ones that the commit checks.
"""

from collections.abc import Callable
from contextlib import suppress

from msgspec.structs import replace

from greenroom.app.serving import AS_WRITTEN, TRACE
from greenroom.runtime.access.context import CallContext
from greenroom.runtime.access.visibility import Visibility
from greenroom.runtime.apps.hints import ARGUMENTS, PERSON, Prefetch, keys_in, learnt
from greenroom.runtime.apps.kept import KeptReads, with_reads
from greenroom.runtime.apps.reads import Log, Reads, TransactionReads, misuse
from greenroom.runtime.calls.invocation import Invocation, LastRun, Output, read_output
from greenroom.runtime.documents import JsonObject, decode, encode_sorted
from greenroom.runtime.engine.outcomes import NotYet
from greenroom.runtime.engine.transaction import Transaction
from greenroom.runtime.engine.work import Work
from greenroom.runtime.errors import CallFailed
from greenroom.runtime.runs import CONSTANT_SEED, Run, World
from greenroom.runtime.transactions.journal import LOG_BYTES
from greenroom.runtime.transactions.plans import FunctionPlan
from greenroom.runtime.transactions.reads import input_too_large

# Running again after each miss costs the square of their number. So after this many, a call leaves
# its shared wave for one in which it can wait for each load.
MISSES_BEFORE_WAITING = 6


class AppInvocation(Invocation):
    def __init__(
        self, plan: FunctionPlan, arguments: bytes, context: CallContext, call_id: str
    ) -> None:
        super().__init__(plan, arguments, context, call_id)
        self.kept: Log | None = None  # In a replay, the only answers that there are.
        self.withholds_caller = False  # Then a run that asks who calls is stopped.
        self._stdin = b""
        self._given: JsonObject = {}
        self._prefetch: Prefetch | None = None
        self._log: Log | None = None  # Of its last run.
        self._misses = 0

    def prefetch(self, tx: Transaction) -> None:
        with suppress(CallFailed):  # `output` will meet it again.
            self._has_hinted_rows(tx)

    def output(self, tx: Transaction, visibility: Visibility) -> Output | CallFailed | NotYet:
        self.used = None
        if not self._has_hinted_rows(tx):
            return NotYet.NEEDS_ROWS
        if self._log is not None and self.last:
            # A later wave may have none of these, and would need a load for each question.
            if self.kept is None and not tx.fetch(keys_in(self._log)):
                return NotYet.NEEDS_ROWS
            is_same = (reads := self._start_reading(tx, visibility)).repeats(self._log)
            if isinstance(reads.stop, NotYet) and reads.stop is not NotYet.NEEDS_CALLER:
                return reads.stop
            if is_same and not isinstance(reads.stop, NotYet):
                self.used = replace(self.last, outcome=reads.stop) if reads.stop else self.last
                return self.used.outcome
        if self._misses >= MISSES_BEFORE_WAITING and (elsewhere := tx.place_to_wait()):
            return elsewhere
        return self._run(tx, visibility)

    def trace(self, tx: Transaction, operation: int) -> bytes | NotYet:
        """Repeats the last run, to learn which line made an operation. Empty if it cannot."""
        stdin, log = TRACE % operation + self._stdin[1:], self._log or []
        try:
            run = self._run_on(tx, stdin, lambda: KeptReads(log))
        except CallFailed:
            return b""
        if isinstance(run, NotYet):
            return run if run is NotYet.NEEDS_THREAD else b""
        return run.output

    def _run_on(
        self, tx: Transaction, stdin: bytes, start_reading: Callable[[], Reads]
    ) -> Run | NotYet:
        seed = bytes.fromhex(self.seed) if self.seed else CONSTANT_SEED
        world = World(self._context.accepted_at, seed, start_reading)
        return tx.run(self._plan.module, stdin, self._plan.budget, world)

    def _has_hinted_rows(self, tx: Transaction) -> bool:
        if not self._stdin:
            self._begin(tx)
        if self._prefetch and self._prefetch.is_done(tx):
            self._prefetch = None
        return self._prefetch is None

    def _begin(self, tx: Transaction) -> None:
        function = self._plan.function
        document = self._checked_arguments(tx)
        home = next(iter(function.writes), None)  # Where its timers are kept.
        document["context"] |= {"function": function.name, "home": home}
        if self.withholds_caller:
            del document["context"]["subject"]
        elif claims := self._context.caller.claims:
            document["context"]["claims"] = decode(claims)
        if len(stdin := encode_sorted(document)) > tx.limits.input_bytes:
            raise input_too_large(tx.limits)
        if self.arguments not in stdin:  # Decoding them has rounded a number.
            stdin = encode_sorted(document | {AS_WRITTEN: self.arguments.decode()})
        self._document, self._stdin = document, stdin
        self._given = {ARGUMENTS: document["arguments"], PERSON: self._context.caller.person}
        if self.kept is None and (hints := tx.job.plan.habits.hints):
            self._prefetch = Prefetch(hints, self._given)

    def _start_reading(self, tx: Transaction, visibility: Visibility) -> Reads:
        if self.kept is not None:
            return KeptReads(self.kept)
        tx.work = Work()  # Asking the same questions again must not count twice against the limit.
        return TransactionReads(tx, visibility, may_wait=self._misses >= MISSES_BEFORE_WAITING)

    def _run(self, tx: Transaction, visibility: Visibility) -> Output | CallFailed | NotYet:
        attempts: list[Reads] = []

        def start_reading() -> Reads:
            attempts.append(self._start_reading(tx, visibility))
            return attempts[-1]

        run = self._run_on(tx, self._stdin, start_reading)
        if isinstance(run, NotYet):
            return run
        reads = attempts[-1] if attempts else start_reading()
        outcome = self._outcome(tx, run, reads)
        if tx.needs_thread:
            return NotYet.NEEDS_THREAD
        self.runs, self._log = self.runs + 1, reads.log
        self.last = LastRun(
            with_reads(self._stdin, reads.log),
            run.fuel_used,
            _STOPPED if isinstance(outcome, NotYet) else outcome,
            run.stderr[-LOG_BYTES:],
            b"" if reads.stop or isinstance(outcome, Output) else run.output,
            used_world=True,
            used_randomness=run.used_randomness,
        )
        if outcome is NotYet.NEEDS_ROWS and self.kept is None:
            self._misses += 1
            habits = tx.job.plan.habits
            habits.hints = learnt(reads.log, self._given, habits.hints)
        self.used = None if isinstance(outcome, NotYet) else self.last
        return outcome

    def _outcome(self, tx: Transaction, run: Run, reads: Reads) -> Output | CallFailed | NotYet:
        """After a stop, whatever the function went on to do counts for nothing."""
        if reads.stop is NotYet.NEEDS_CALLER and not self.withholds_caller:
            return misuse("asked who calls, which its input says")
        if reads.stop is not None:
            return reads.stop
        return run.failure or read_output(run.output, self._plan, tx.limits, tx.violation)


# Never an answer: a log that ends in a stop repeats only if the transaction stops there again.
_STOPPED = CallFailed("executor_failed", "The run was stopped at a read.")
