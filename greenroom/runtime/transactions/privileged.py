"""What only a full admin may do with a function.

A *privileged* version can do more than its author's policy would allow, or guards something. One
such version, live or not, puts the whole function in a full admin's hands. Otherwise a lesser admin
could lift the guard with a new version, a rollback, or a deletion and a new function of that name.

An *exclusive* version is one whose guard would be void if a caller could pin another. While it is
live, no other version runs, except in a full admin's dry run. An app's version is exclusive, and
also runs only while it is live itself.
"""

from greenroom.runtime.access.callers import FULL_ADMIN_KEY, Caller
from greenroom.runtime.errors import forbidden
from greenroom.runtime.transactions.functions import Definition, Function


def is_privileged(version: Definition) -> bool:
    return is_exclusive(version) or bool(version.schedules)


def is_exclusive(version: Definition) -> bool:
    return version.internal or version.approval is not None or version.app is not None


def require_full_admin(caller: Caller) -> None:
    """For a change to a function that has, or is to get, a privileged version."""
    if not caller.is_full_admin:
        what = "approval, schedules or an internal version"
        raise forbidden(f"An app's function or one with {what} needs {FULL_ADMIN_KEY}.")


def may_run(
    caller: Caller, version: Function, live: Function, *, direct: bool = False, dry: bool = False
) -> bool:
    """A call is `direct` unless its tool was picked from a list, as a model picks one."""
    # The live version has a say too, or a toolset that pins an old one would keep it open.
    is_admitted = version.admits(caller) and live.admits(caller)
    return is_admitted and may_name(caller, version, live, direct=direct, dry=dry)


def may_name(
    caller: Caller, version: Function, live: Function, *, direct: bool = False, dry: bool = False
) -> bool:
    """`may_run` without `callers`. An admin may put a tool for persons into a toolset."""
    is_trusted = direct and caller.is_full_admin
    only_live = is_exclusive(live) or version.app is not None
    if only_live and version.version != live.version and not (is_trusted and dry):
        return False
    return version.enabled if is_trusted else version.is_within_rights(caller)
