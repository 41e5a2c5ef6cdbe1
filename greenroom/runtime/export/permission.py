"""Who may export a workspace."""

from greenroom.runtime.access.callers import DEFAULT_VERBS, Caller, Needs
from greenroom.runtime.errors import forbidden


def require_sees_everything(caller: Caller) -> None:
    """An export is not filtered by verb or policy, so its caller must be limited by neither."""
    for verb in DEFAULT_VERBS:
        Needs("admin", verb).check(caller)
    if caller.policy.rules:
        raise forbidden("An export holds every record, so it needs a key without a policy.")
