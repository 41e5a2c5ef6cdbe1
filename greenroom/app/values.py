"""Single values between Python and JSON."""

import dataclasses
import math
from datetime import UTC, date, datetime
from decimal import Decimal
from enum import Enum
from typing import Any
from uuid import UUID

# The one spelling in which each is stored, so that equal values are equal texts, and texts sort.
SPELLINGS = {
    "date": "^[0-9]{4}-[0-9]{2}-[0-9]{2}$",
    "date-time": r"^[0-9]{4}-[0-9]{2}-[0-9]{2}T[0-9]{2}:[0-9]{2}:[0-5][0-9]\.[0-9]{6}Z$",
    "uuid": "^[0-9a-f]{8}-[0-9a-f]{4}-[0-9a-f]{4}-[0-9a-f]{4}-[0-9a-f]{12}$",
}
# The `format` of a Decimal in a record.
SHORT_DECIMAL = "short-decimal"
_TOO_LONG = (
    "has more than 15 significant digits. Round it first. "
    "To keep them all, declare it as a str, and send it as text."
)


def is_rounded(number: float, text: str) -> bool:
    """Whether reading the JSON number `text` as `number` has changed its value."""
    try:
        return Decimal(repr(number)) != Decimal(text)
    except ArithmeticError:  # Its exponent is beyond even a Decimal.
        return True


def is_short(number: int | float) -> bool:
    """A JSON number keeps 15 digits for certain. One with more may have been rounded on its way."""
    return type(number) is int or float(f"{number:.15g}") == number


class Unfit(Exception):
    """A value does not fit its type. `path` is filled in on the way out, innermost step first."""

    def __init__(self, problem: str) -> None:
        self.problem = problem
        self.path: list[str] = []

    def told(self, whole: str) -> str:
        return f"{whole}{''.join(reversed(self.path))} {self.problem}"


def unfit(value: object, wanted: str, cure: str = "") -> Unfit:
    given = "None" if value is None else f"of type {type(value).__name__}"
    return Unfit(f"is {given}, and must be {wanted}.{cure and ' '}{cure}")


def dump_float(value: Any) -> float:
    if not isinstance(value, (int, float)) or type(value) is bool:
        raise unfit(value, "a float", "Convert it with float(), or declare another type.")
    if not math.isfinite(value):
        raise Unfit("is NaN or infinite, which JSON cannot hold. Use None for no value.")
    return float(value)


def dump_decimal(value: Any) -> int | float:
    if type(value) is int:
        return value
    if not isinstance(value, Decimal):
        raise unfit(value, "a Decimal", 'Write Decimal("9.50"), with the quotes.')
    if not value.is_finite():
        raise Unfit("is NaN or infinite, which JSON cannot hold. Use None for no value.")
    if value.adjusted() < 300:
        if value == (whole := int(value)):
            return whole
        if Decimal(repr(number := float(value))) == value:
            return number
    raise Unfit(
        "has more digits than a JSON number keeps. "
        'Round it first, as with .quantize(Decimal("0.01")).'
    )


def load_decimal(number: int | float) -> Decimal:
    return Decimal(repr(number))


def load_decimal_argument(number: int | float) -> Decimal:
    if not is_short(number):
        raise Unfit(_TOO_LONG)
    return Decimal(repr(number))


def check_digits(written: int | str) -> None:
    """A number with a fraction or an exponent is given as its text."""
    if isinstance(written, int):
        return
    if not is_short(number := float(written)) or is_rounded(number, written):
        raise Unfit(_TOO_LONG)


def dump_decimal_argument(value: Any) -> int | float:
    """What the function would refuse is refused here, or a timer would fail when it is due."""
    load_decimal_argument(number := dump_decimal(value))
    return number


def dump_date(value: Any) -> str:
    if not isinstance(value, date) or isinstance(value, datetime):
        raise unfit(value, "a date", "Of a datetime, take .date().")
    return value.isoformat()


def load_date(text: str) -> date:
    try:
        return date.fromisoformat(text)
    except ValueError:
        raise Unfit("must be a date, such as 2027-01-05.") from None


def dump_datetime(value: Any) -> str:
    if not isinstance(value, datetime):
        raise unfit(value, "a datetime")
    if value.utcoffset() is None:
        raise Unfit("has no time zone. Use tx.now, datetime.now(UTC), or give it a tzinfo.")
    return value.astimezone(UTC).isoformat(timespec="microseconds").removesuffix("+00:00") + "Z"


def load_datetime(text: str) -> datetime:
    try:
        if (value := datetime.fromisoformat(text.upper())).tzinfo is not None:
            return value.astimezone(UTC)
    except (ValueError, OverflowError):
        pass
    raise Unfit("must be a time with its offset, such as 2027-01-05T14:30:00Z.")


def dump_uuid(value: Any) -> str:
    if not isinstance(value, UUID):
        raise unfit(value, "a UUID")
    return str(value)


def load_uuid(text: str) -> UUID:
    try:
        return UUID(text)
    except ValueError:
        raise Unfit("must be a UUID.") from None


def copy_json(value: Any) -> Any:
    """For `Any`, where no type says what to make of a value that is read back."""
    if value is None or type(value) in (str, int, bool):
        return value
    if type(value) is float:
        return dump_float(value)
    if isinstance(value, list):
        return [copy_json(item) for item in value]
    if isinstance(value, dict):
        return {text_key(key): copy_json(member) for key, member in value.items()}
    raise unfit(value, "plain JSON, since it is declared as Any", "Declare its type.")


def text_key(key: Any) -> str:
    if type(key) is not str:
        raise Unfit(f"has a key of type {type(key).__name__}. Make it text, as with str().")
    return key


_DUMPS: dict[type, Any] = {
    Decimal: dump_decimal,
    datetime: dump_datetime,
    date: dump_date,
    UUID: dump_uuid,
}


def dump_untyped(value: Any) -> Any:
    """For what is only shown or sent on, and never read back as Python."""
    if dump := _DUMPS.get(type(value)):
        return dump(value)
    if isinstance(value, Enum):
        return dump_untyped(value.value)
    if dataclasses.is_dataclass(value) and not isinstance(value, type):
        value = {field.name: getattr(value, field.name) for field in dataclasses.fields(value)}
    if isinstance(value, dict):
        return {text_key(key): dump_untyped(member) for key, member in value.items()}
    if isinstance(value, (list, tuple)):
        return [dump_untyped(item) for item in value]
    if value is None or type(value) in (str, int, bool, float):
        return copy_json(value)
    raise unfit(value, "a dataclass, a dict, a list or a plain value")
