"""A form of settings: what is stored, what the person changed, and where the two collide."""

from collections.abc import Mapping

from greenroom.http.dashboard.forms.edits import fingerprint, fingerprints
from greenroom.http.dashboard.forms.shown import changed_meanwhile
from greenroom.http.dashboard.visit import Visit


class Draft:
    def __init__(self, visit: Visit, stored: Mapping[str, str | bool]) -> None:
        """`stored` has each field as the form would show it now."""
        shown = visit.form.getlist("shown")  # Empty if another form of the page was sent.
        self.stored = stored
        self.changes = {name: visit.typed(name) for name in stored if shown and visit.changed(name)}
        self.values = {**stored, **self.changes}
        self.fingerprints = fingerprints(stored)
        now = dict(zip(stored, self.fingerprints, strict=True))
        elsewhere = visit.changed_elsewhere(stored)
        # The fields that were changed both here and elsewhere, and not to the same.
        self.contested = [
            name
            for name in elsewhere
            if name in self.changes and now[name] != fingerprint(name, [self.changes[name]])
        ]
        # The fields that were changed only elsewhere. The form takes their new values.
        self.updated = [name for name in elsewhere if name not in self.changes]

    def to_save(self, what: str) -> dict[str, str]:
        if self.contested:
            raise changed_meanwhile(what)
        return self.changes
