"""A query as a form spells it: rows of a field, a test and a value."""

from contextlib import suppress
from typing import Any, NamedTuple

from greenroom.http.dashboard.visit import Visit
from greenroom.runtime.documents import parse
from greenroom.runtime.errors import GreenroomError, invalid
from greenroom.runtime.queries.fields import WHERE_FIELDS
from greenroom.runtime.queries.values import KEY

TESTS = {
    "eq": "is",
    "ne": "is not",
    "gt": "is above",
    "gte": "is at least",
    "lt": "is below",
    "lte": "is at most",
    "in": "is one of",
    "has": "is a list with",
    "prefix": "begins with",
    "words": "has the words",
    "exists": "is there",
    "absent": "is not there",
}


class Condition(NamedTuple):
    field: str
    test: str
    value: str

    def as_sent(self) -> tuple[str, Any]:
        if self.test in ("exists", "absent"):
            return "exists", self.test == "exists"
        if self.test == "in":
            listed = _operand(f"[{self.value}]")
            if self.field == KEY or not isinstance(listed, list):
                listed = [self._value(each.strip()) for each in self.value.split(",")]
            return "in", listed
        if self.test not in TESTS:
            raise invalid(None, "Choose one of the tests in the list.")
        is_text = self.test in ("prefix", "words")
        return self.test, self.value if is_text else self._value(self.value)

    def _value(self, text: str) -> Any:
        value = text if self.field == KEY else _operand(text)
        return value if isinstance(value, str | int | float) else text


def conditions_in(visit: Visit) -> list[Condition]:
    rows = (
        [visit.asked(f"{part}{place}") or "" for part in Condition._fields]
        for place in range(1, WHERE_FIELDS + 1)
    )
    return [Condition(field.strip(), test, value) for field, test, value in rows if field.strip()]


def query_in(visit: Visit) -> dict[str, Any]:
    """The fields for `records.query`. Empty if a plain listing will do."""
    conditions, order = conditions_in(visit), (visit.asked("order") or "").strip()
    summed = (visit.asked("sum") or "").strip()
    if visit.asked("descending"):
        order = f"-{order.removeprefix('-') or KEY}"
    if not (conditions or order or summed or visit.asked("count")):
        return {}
    if prefix := visit.asked("prefix"):
        conditions.append(Condition(KEY, "prefix", prefix))
    where: dict[str, dict[str, Any]] = {}
    for condition in conditions:
        if "" in condition.field.split("."):
            raise invalid(None, "A field must be a dotted path, such as address.city.")
        test, operand = condition.as_sent()
        if test in where.setdefault(condition.field, {}):
            raise invalid(None, f"The field {condition.field} has the same test twice.")
        where[condition.field][test] = operand
    return {
        "where": where,
        "order": order or None,
        "count": bool(visit.asked("count")),
        "sum": [summed] if summed else None,
    }


def _operand(text: str) -> Any:
    """What is not JSON is text."""
    with suppress(GreenroomError, UnicodeError):
        return parse(text.encode(), "A value")
    return text
