"""The call of a workflow's tool. Its function does not run: the one operation starts it."""

from greenroom.app.serving import AS_WRITTEN
from greenroom.app.transaction import workflow_id
from greenroom.runtime.access.visibility import Visibility
from greenroom.runtime.calls.invocation import Invocation, Output
from greenroom.runtime.documents import as_text, encode, may_hold_long_number
from greenroom.runtime.engine.outcomes import NotYet
from greenroom.runtime.engine.transaction import Transaction
from greenroom.runtime.errors import CallFailed
from greenroom.runtime.operations.workflows import Start
from greenroom.runtime.runs import FROZEN


class Starting(Invocation):
    def output(self, tx: Transaction, visibility: Visibility) -> Output | CallFailed | NotYet:
        if self._document is None:
            document = self._checked_arguments(tx)
            if may_hold_long_number(self.arguments) and (obstacle := self._check_digits(tx)):
                return obstacle
            self._document = document
        assert self.seed  # It is secret, and stays the same however often the call is executed.
        id = workflow_id(self._context.accepted_at, bytes.fromhex(self.seed)[:16])
        name, arguments = self._plan.function.name, self._document["arguments"]
        start = Start(op="start", function=name, arguments=arguments, id=id)
        return Output(as_text({"workflow_id": id}), {"workflow_id": id}, [start])

    def _check_digits(self, tx: Transaction) -> CallFailed | NotYet | None:
        """Only the app knows which numbers are Decimals. If it were not asked here, the caller
        would be told of a success, and the workflow would fail afterwards."""
        plan = self._plan
        stdin = encode({"check_digits": plan.function.name, AS_WRITTEN: self.arguments.decode()})
        run = tx.run(plan.module, stdin, plan.budget, FROZEN)
        return run if isinstance(run, NotYet) else run.failure
