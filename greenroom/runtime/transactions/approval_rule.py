"""A version's `approval`: which calls need one, and what the person is shown."""

from collections.abc import Sized
from datetime import tzinfo
from typing import Annotated, NotRequired

from pydantic import Field
from typing_extensions import TypedDict

from greenroom.runtime.documents import JsonObject, cleaned, encode
from greenroom.runtime.errors import CallFailed, GreenroomError, invalid
from greenroom.runtime.expressions import Expression
from greenroom.runtime.fields import Label, strict
from greenroom.runtime.limits import Limits

DAY_SECONDS = 86_400

_Seconds = Annotated[
    int, Field(ge=1, le=365 * DAY_SECONDS, json_schema_extra={"default": DAY_SECONDS})
]


@strict
class ApprovalFields(TypedDict):
    when: NotRequired[
        Annotated[str | None, Field(description="Only a call for which this is false needs none")]
    ]
    show: Annotated[str, Field(description="What the person agrees to")]
    by: NotRequired[
        Annotated[Label | None, Field(description="The group that may decide, besides admins")]
    ]
    expires_in: NotRequired[_Seconds | None]


def check_approval(version: JsonObject) -> JsonObject:
    """Takes a version's fields, and gives its rule as it is stored."""
    rule = {name: value for name, value in version["approval"].items() if value is not None}
    if not version.get("writes"):
        raise invalid("approval", "approval is for a version with writes.")
    if version.get("internal"):
        raise invalid("approval", "An internal version cannot have approval.")
    for field, source in expressions_in(rule):
        try:
            Expression(source)
        except ValueError as error:
            raise invalid(field, f"{field} is not a usable JMESPath expression: {error}.") from None
    return rule


def expressions_in(rule: JsonObject) -> list[tuple[str, str]]:
    """Each with the name of its field."""
    return [(f"approval.{name}", rule[name]) for name in ("when", "show") if name in rule]


class ApprovalRule:
    """Its expressions see a run's input, with the run's `result` beside it."""

    def __init__(self, rule: JsonObject, zone: tzinfo) -> None:
        self.lifetime_ms: int = 1000 * rule.get("expires_in", DAY_SECONDS)
        self.by: str | None = rule.get("by")
        when = rule.get("when")
        self._when = None if when is None else Expression(when, strict=True, complete=True)
        # A missing field is shown as null. It may be the very reason why a person is asked.
        self._show = Expression(rule["show"], strict=True)
        self._zone = zone

    def applies(self, input: JsonObject, result: JsonObject, operations: Sized) -> bool:
        """A call that `when` cannot judge needs approval."""
        if not operations or self._when is None:
            return bool(operations)
        try:
            return self._when.search(input | {"result": result}, self._zone) is not False
        except ValueError:
            return True

    def shown(self, input: JsonObject, result: JsonObject, limits: Limits) -> str:
        """As JSON."""
        document = input | {"result": result}
        try:
            shown = encode(cleaned(self._show.search(document, self._zone), limits.json_depth))
        except ValueError as error:
            raise _unshowable(f"could not be evaluated: {error}") from None
        except GreenroomError:  # Its message would name the keys on the way.
            raise _unshowable("gave a value that cannot be stored as JSON") from None
        return within_bound(shown, "approval.show", limits)


def within_bound(shown: bytes, source: str, limits: Limits) -> str:
    """`source` names what gave this JSON to be shown."""
    if len(shown) > (most := limits.record_bytes):
        raise _unshowable(f"gave {len(shown)} bytes; the limit record_bytes is {most}", source)
    return shown.decode()


def _unshowable(problem: str, source: str = "approval.show") -> CallFailed:
    text = f"{source} {problem}. Nothing was written."
    return CallFailed("invalid_output", text, f"{source} gave nothing that can be shown")
