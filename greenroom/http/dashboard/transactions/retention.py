"""A field with the number of days for which something is kept.

Lowering it removes data for good, so the form must also carry the person's consent to that very
number, in `lower_to`. The script asks for it before it sends the form. Without the script, the
refusal shows a box to tick.
"""

from greenroom.http.dashboard.visit import Visit
from greenroom.runtime.errors import invalid


def days_to_keep(visit: Visit, name: str, kept_days: int) -> int:
    if (days := visit.typed_number(name)) is None:
        raise invalid(name, f"{name} must be a whole number. To keep nothing, type 0.")
    if days < kept_days and visit.typed_number("lower_to") != days:
        raise invalid(
            "lower_to",
            f"Going from {kept_days} to {days} days removes what is older, for good. "
            "Nothing was saved. If you mean it, tick the box beside the number and save again.",
        )
    return days
