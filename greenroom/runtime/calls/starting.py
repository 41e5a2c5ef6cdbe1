"""The call of a workflow's tool. No code runs: its one operation starts the workflow."""

from greenroom.app.transaction import workflow_id
from greenroom.runtime.access.visibility import Visibility
from greenroom.runtime.calls.invocation import Invocation, Output
from greenroom.runtime.documents import as_text, decode_as_written
from greenroom.runtime.engine.transaction import Transaction
from greenroom.runtime.operations.workflows import Start


class Starting(Invocation):
    def output(self, tx: Transaction, visibility: Visibility) -> Output:
        self._document = self._document or self._checked_arguments(tx)
        assert self.seed  # It is secret, and stays the same however often the call is executed.
        id = workflow_id(self._context.accepted_at, bytes.fromhex(self.seed)[:16])
        name, arguments = self._plan.function.name, decode_as_written(self.arguments)
        start = Start(op="start", function=name, arguments=arguments, id=id)
        return Output(as_text({"workflow_id": id}), {"workflow_id": id}, [start])
