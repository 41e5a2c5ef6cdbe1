"""What is shown and kept of a call's run: its `debug`, and its row in the journal."""

from greenroom.runtime.access.context import CallContext
from greenroom.runtime.calls.invocation import Invocation, LastRun
from greenroom.runtime.documents import decode
from greenroom.runtime.errors import CallFailed
from greenroom.runtime.limits import Limits
from greenroom.runtime.transactions.journal import (
    DOCUMENT_BYTES,
    JournalRow,
    as_document,
    as_storable,
)
from greenroom.runtime.transactions.tools import Debug, ToolCall


def debug_of(run: LastRun | None, limits: Limits) -> Debug:
    if run is None:
        return Debug(None, None, "")
    return Debug(decode(run.stdin), as_document(run.output_text, limits), as_storable(run.logs))


def journal_row(
    context: CallContext,
    function_id: str,
    caused_by: str | None,
    invocation: Invocation,
    answer: ToolCall,
) -> JournalRow:
    caller, run = context.caller, invocation.used
    input = output = None
    if run and max(len(run.stdin), len(run.output_text.encode())) <= DOCUMENT_BYTES:
        input, output = run.stdin.decode(), run.output_text
    text = as_storable(answer.text.encode()) if answer.error_code else answer.text
    return JournalRow(
        workspace_id=caller.workspace_id,
        id=answer.id,
        function_id=function_id,
        version=answer.version,
        at=context.accepted_at,
        status=answer.status,
        error_code=answer.error_code,
        run_error=run.outcome.code if run and isinstance(run.outcome, CallFailed) else None,
        subject=caller.person,
        person=caused_by,
        key_id=caller.key_id,
        request_id=context.request_id,
        duration_ms=answer.duration_ms,
        fuel_used=answer.fuel_used,
        arguments=None if input else invocation.arguments.decode(),
        input=input,
        output=output,
        logs=as_storable(run.logs) if run else "",
        text=None if text == output else text,
        seed=invocation.seed,
    )
