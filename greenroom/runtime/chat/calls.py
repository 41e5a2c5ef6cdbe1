"""The rules for listing tools and for making several calls in one request."""

from collections.abc import Sequence

from greenroom.runtime.access.callers import Caller, Needs
from greenroom.runtime.errors import invalid
from greenroom.runtime.limits import Limits
from greenroom.runtime.transactions.tools import CallRequest

_USES_FUNCTIONS = Needs("reader", "tooling")


def require_may_call_functions(caller: Caller) -> None:
    if "call" not in caller.verbs:
        _USES_FUNCTIONS.check(caller)


def require_may_list_tools(caller: Caller) -> None:
    """Any verb that brings tools will do, and a refusal names the one for functions."""
    if not {"memory", "procedures"}.intersection(caller.verbs):
        require_may_call_functions(caller)


def require_call_count(calls: Sequence[CallRequest], limits: Limits) -> None:
    if len(calls) > (limit := limits.calls_per_request):
        raise invalid("calls", f"There are more than {limit} calls (the limit calls_per_request).")


def with_idempotency_keys(calls: Sequence[CallRequest], key: str | None) -> list[CallRequest]:
    """A call without a key of its own gets one from the request's key and its own index."""
    keyed = [call.copy() for call in calls]
    for index, call in enumerate(keyed):
        if key and not call.get("idempotency_key"):
            call["idempotency_key"] = f"{key}:{index}"
    return keyed
