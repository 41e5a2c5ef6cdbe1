"""A form of settings: what is stored, what the person changed, and where the two collide."""

from collections.abc import Mapping

from greenroom.http.dashboard.edits import fingerprint, fingerprints
from greenroom.http.dashboard.shown import changed_meanwhile
from greenroom.http.dashboard.visit import Visit


class Draft:
    def __init__(self, visit: Visit, stored: Mapping[str, str | bool]) -> None:
        """`stored` has each field as the form would show it now."""
        shown = visit.form.getlist("shown")  # Empty if another form of the page was sent.
        self.stored = stored
        self.changes = {name: visit.typed(name) for name in stored if shown and visit.changed(name)}
        self.values = {**stored, **self.changes}
        # The fields that were changed both here and elsewhere, and not to the same.
        self.contested = [
            name
            for name, now in zip(stored, fingerprints(stored), strict=True)
            if name in self.changes and now not in (*shown, fingerprint(name, [self.changes[name]]))
        ]

    def to_save(self, what: str) -> dict[str, str]:
        if self.contested:
            raise changed_meanwhile(what)
        return self.changes
