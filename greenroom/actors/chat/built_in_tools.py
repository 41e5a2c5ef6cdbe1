"""Finding and calling a built-in tool, so that it answers as a function does.

A call of `memory__search`, say, is looked up in `BUILT_INS` and checked against its caller. Its
arguments are checked against the signature of its method in `knowledge_tools.py`, and that method
asks the handle's own operation. An error that the model can mend comes back as a failed call.
"""

from greenroom.actors.chat.knowledge_tools import BUILT_INS, KnowledgeTools
from greenroom.actors.chat.operations import KnowledgeOperations
from greenroom.actors.offloader import Offloader
from greenroom.runtime.access.callers import Caller
from greenroom.runtime.chat.built_in_tools import FAILURE_CODES, VERSION, BuiltIn
from greenroom.runtime.documents import as_text
from greenroom.runtime.errors import GreenroomError, invalid
from greenroom.runtime.ids import new_id, now_ms
from greenroom.runtime.limits import Limits
from greenroom.runtime.transactions.tools import CallRequest, ToolCall, no_such_tool
from greenroom.runtime.weights import weight_of


def is_built_in(name: str) -> bool:
    return name in BUILT_INS


def allowed_built_ins(caller: Caller) -> list[BuiltIn]:
    return [built_in for built_in in BUILT_INS.values() if built_in.is_allowed(caller)]


def find_built_in(caller: Caller, name: str, version: int | None) -> BuiltIn | None:
    """A tool that the caller may not have is, to that caller, one that does not exist."""
    built_in = BUILT_INS.get(name)
    if built_in and built_in.is_allowed(caller) and version in (None, VERSION):
        return built_in
    return None


def require_built_in(caller: Caller, request: CallRequest) -> BuiltIn:
    name, version = request["name"], request.get("version")
    if (built_in := find_built_in(caller, name, version)) is None:
        raise no_such_tool(name, version)
    if request.get("dry_run") and built_in.writes:
        raise invalid("dry_run", f"{name} has no dry run.")
    if request.get("debug"):
        raise invalid("debug", f"{name} is built in, and has no run to show.")
    return built_in


async def call_built_in(
    operations: KnowledgeOperations,
    offloader: Offloader,
    caller: Caller,
    request: CallRequest,
    limits: Limits,
) -> ToolCall:
    built_in = require_built_in(caller, request)
    tools = KnowledgeTools(operations, caller, request.get("idempotency_key"))
    started = now_ms()
    try:
        given = request.get("arguments") or {}
        arguments = await offloader.run(
            weight_of(given), caller.workspace_id, built_in.check_arguments, given, caller, limits
        )
        text, error_code = as_text(await built_in.method(tools, **arguments)), None
    except GreenroomError as error:
        if error.code not in FAILURE_CODES:
            raise
        text, error_code = error.message, FAILURE_CODES[error.code]
    return ToolCall(
        id=new_id("call"),
        name=built_in.name,
        version=VERSION,
        status="failed" if error_code else "succeeded",
        text=text,
        error_code=error_code,
        idempotent_replay=tools.is_repeat,
        duration_ms=max(0, now_ms() - started),
    )
