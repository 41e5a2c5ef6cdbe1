"""The order of versions in an export.

A function, a memory and a procedure are parents: the lines of their versions come right after
their own, in rising order. Any other line closes the parent, and only then can it be seen whether
a version is missing at the end.
"""

from greenroom.runtime.documents import JsonObject
from greenroom.runtime.errors import invalid
from greenroom.runtime.export.lines import LINES


class VersionOrder:
    def __init__(self) -> None:
        self.parent: JsonObject = {}  # The line whose versions may come next, if there is one.
        self._parent_type: str | None = None
        self._last_version = 0

    def check(self, type: str, line: JsonObject) -> None:
        if type.endswith("_version"):
            self._add_version(type, line)
            return
        self._close_parent()
        if f"{type}_version" in LINES:
            self._parent_type, self.parent = type, line

    def _add_version(self, type: str, line: JsonObject) -> None:
        parent_type = type.removesuffix("_version")
        if self._parent_type != parent_type or self.parent["id"] != line["id"]:
            raise invalid("id", f"A {type} must come right after its {parent_type}.")
        if line["version"] <= self._last_version:
            raise invalid("version", "Versions must come in rising order, each once.")
        # A key's export leaves out withheld versions of text, but never one of a function.
        if parent_type == "function" and line["version"] != self._last_version + 1:
            raise invalid("version", f"Version {self._last_version + 1} is missing.")
        self._last_version = line["version"]

    def _close_parent(self) -> None:
        if self._parent_type == "procedure" and not self._last_version:
            raise invalid(None, "The procedure before this line has no version.")
        if self._parent_type == "function" and self.parent["latest_version"] != self._last_version:
            raise invalid(None, "The function before this line does not end at its latest_version.")
        self._parent_type, self.parent, self._last_version = None, {}, 0
