"""How a form names the state that its page showed: `id@version@verification`.

A fourth part is the version that it was compared with, and whose place it takes if it is approved.
"""

import re
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

from greenroom.http.dashboard.visit import Visit
from greenroom.runtime.errors import GreenroomError, invalid

_STATE = re.compile(r"([^@]+)@([0-9]{1,9})@(\w+)(?:@([0-9]{1,9}))?")


def shown(id_field: str, item: str) -> Any:
    """The handle checks what the parts hold."""
    if not (state := _STATE.fullmatch(item)):
        raise invalid(None, "This page is out of date. Nothing was done; look again.")
    id, version, verification, replaces = state.groups()
    named = {id_field: id, "version": int(version), "verification": verification}
    return named | {"replaces": int(replaces)} if replaces else named


def ticked(visit: Visit, id_field: str) -> list[Any]:
    if not (items := visit.form.getlist("item")):
        raise invalid(None, "Tick at least one item first.")
    return [shown(id_field, item) for item in items]


def changed_meanwhile(what: str) -> GreenroomError:
    message = f"This {what} has changed since it was shown. Nothing was done; look again."
    return GreenroomError("version_conflict", message)


@contextmanager
def deletion_as_conflict() -> Iterator[None]:
    """An item that is missing was on the page, so it has been deleted since."""
    try:
        yield
    except GreenroomError as error:
        if error.code != "not_found":
            raise
        message = "An item was deleted since it was shown. Nothing was done; look again."
        raise GreenroomError("version_conflict", message) from error
