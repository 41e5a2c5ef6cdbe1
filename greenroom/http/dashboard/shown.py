"""How a form names the state that its page showed: `id@version@verification`."""

from typing import Any

from greenroom.http.dashboard.visit import Visit
from greenroom.runtime.errors import invalid


def shown(id_field: str, item: str) -> Any:
    """The handle checks what the parts hold."""
    id, _, state = item.partition("@")
    version, _, verification = state.partition("@")
    if not (version.isdecimal() and len(version) < 10 and verification):
        raise invalid(None, "This page is out of date. Nothing was done; look again.")
    return {id_field: id, "version": int(version), "verification": verification}


def ticked(visit: Visit, id_field: str) -> list[Any]:
    if not (items := visit.form.getlist("item")):
        raise invalid(None, "Tick at least one item first.")
    return [shown(id_field, item) for item in items]
