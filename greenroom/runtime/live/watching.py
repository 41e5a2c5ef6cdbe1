"""Who may watch what."""

from collections.abc import Sequence
from typing import Annotated, NotRequired

from pydantic import AfterValidator, Field
from typing_extensions import TypedDict

from greenroom.runtime.access.callers import Caller
from greenroom.runtime.documents import JsonObject, printable
from greenroom.runtime.errors import GreenroomError, invalid
from greenroom.runtime.fields import NAME, strict
from greenroom.runtime.limits import KIB
from greenroom.runtime.transactions.functions import TOOL_PREFIX
from greenroom.runtime.transactions.plans import Plan
from greenroom.runtime.transactions.privileged import may_run
from greenroom.runtime.transactions.tools import (
    Arguments,
    arguments_of,
    closed_to_backend,
    not_offered,
)

ARGUMENT_BYTES = 64 * KIB  # Of all of a stream's calls. They are held for as long as it is open.


@strict
class WatchRequest(TypedDict):
    name: str
    arguments: NotRequired[Annotated[JsonObject, AfterValidator(Arguments)] | None]


WatchRequests = Annotated[
    list[WatchRequest], Field(min_length=1, description="At most watched_calls")
]


def functions_and_arguments(requests: Sequence[WatchRequest]) -> list[tuple[str, bytes]]:
    calls = []
    for place, request in enumerate(requests):
        tool = request["name"]
        if (name := tool.removeprefix(TOOL_PREFIX)) == tool or not NAME.fullmatch(name):
            cure = f"Name its tool, which begins with {TOOL_PREFIX}. See GET /tools."
            problem = f"Only a function can be watched, and {printable(tool)!r} is none."
            raise invalid(f"calls[{place}].name", f"{problem} {cure}")
        calls.append(
            (name, arguments_of({"name": tool, "arguments": request.get("arguments")}).canonical)
        )
    if sum(len(arguments) for _, arguments in calls) > ARGUMENT_BYTES:
        message = f"The arguments of one stream's calls may have {ARGUMENT_BYTES} bytes in all."
        raise GreenroomError("too_large", message, field="calls")
    return calls


def refusal_to_watch(caller: Caller, plan: Plan, name: str) -> GreenroomError | None:
    """It goes by the caller's rights alone, and so holds for all who share a run."""
    found = plan.functions[name]
    if found and caller.is_full_admin and not caller.person and not found.live.admits(caller):
        return closed_to_backend(TOOL_PREFIX + name, found.live)
    if not (found and may_run(caller, found.function, found.live, direct=True)):
        return not_offered(caller, TOOL_PREFIX + name, None)
    if found.function.may_write:
        return invalid("name", f"{TOOL_PREFIX}{name} can write, so it cannot be watched.")
    return None
