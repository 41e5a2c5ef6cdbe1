"""From the bytes of an export to checked things to store.

Only the names of definitions are remembered, so memory does not grow with the data. A repeated
record or memory is left for the database to notice.
"""

import hashlib
from codecs import BOM_UTF8
from collections import Counter
from collections.abc import Iterator
from contextlib import contextmanager
from functools import cache
from typing import Any, NamedTuple, cast

from msgspec import convert
from msgspec.structs import asdict, replace
from pydantic import TypeAdapter

from greenroom.runtime.chat.toolsets import Agent, Toolset
from greenroom.runtime.documents import JsonObject, cleaned, encode, parse, printable
from greenroom.runtime.errors import GreenroomError, invalid
from greenroom.runtime.export.lines import FORMAT, LINES, VERSION
from greenroom.runtime.fields import strict
from greenroom.runtime.knowledge.learning import WITHHELD_BY_SETTING
from greenroom.runtime.knowledge.memories import StoredMemory, require_storable
from greenroom.runtime.knowledge.procedures import StoredProcedure, StoredVersion
from greenroom.runtime.knowledge.screening import screen
from greenroom.runtime.knowledge.trust import match_key
from greenroom.runtime.limits import MODULE_BYTES, Limits
from greenroom.runtime.schemas import check_schema
from greenroom.runtime.signatures import validated
from greenroom.runtime.transactions.datastores import Datastore
from greenroom.runtime.transactions.functions import TOOL_PREFIX, Function, VersionFields, define
from greenroom.runtime.transactions.waves.read_set import SHARED

_CUT_OFF = "The file is cut off: it stops before its end line."
_NOT_AN_EXPORT = "This is not a Greenroom export, which is UTF-8 and begins with a header line."


class Item(NamedTuple):
    line: int
    type: str
    value: Any  # What the reader's method for this type returns.


class _Parent(NamedTuple):
    """The function, memory or procedure whose versions may come next."""

    type: str
    fields: JsonObject


@contextmanager
def at_line(number: int) -> Iterator[None]:
    try:
        yield
    except GreenroomError as error:
        if error.code not in ("validation_error", "malformed_json", "too_large"):
            raise
        raise GreenroomError(error.code, f"Line {number}: {error}", field=error.field) from None


@cache
def _adapter(type: str) -> TypeAdapter[JsonObject]:
    return TypeAdapter(strict(LINES[type]))


class ExportReader:
    """It screens text and checks schemas, so it belongs on a thread."""

    def __init__(self, workspace_id: str, limits: Limits, *, keep_approvals: bool) -> None:
        self.counts: Counter[str] = Counter()
        self.left_out: dict[str, int] = {}
        self._workspace_id = workspace_id
        self._limits = limits
        self._keep_approvals = keep_approvals
        self._withholds_everything = False
        # Room for a module as base64, or for the largest text with every character escaped.
        texts = (limits.body_bytes, limits.record_bytes, limits.procedure_bytes)
        self._line_bytes = 2 * MODULE_BYTES + 6 * max(*texts, 2 * limits.memory_text_bytes)
        self._unfinished = bytearray()
        self._line = 0
        self._previous_type: str | None = None
        self._names: set[tuple[str, str]] = set()
        self._writing_functions: set[str] = set()
        self._parent: _Parent | None = None
        self._last_version = 0

    def feed(self, piece: bytes) -> list[Item]:
        """The items of the lines that this piece completes. A piece may end anywhere."""
        *endings, rest = piece.split(b"\n")
        items = []
        for ending in endings:
            self._extend(ending)
            items += self._take_line()
        self._extend(rest)
        return items

    def finish(self) -> None:
        try:
            self._take_line()  # The end line needs no line break.
        except GreenroomError as error:
            if error.code != "malformed_json":
                raise
        if self._previous_type is None:
            raise invalid(None, "The file is empty.")
        if self._previous_type != "end":
            raise invalid(None, f"Line {self._line}: {_CUT_OFF}")

    def _extend(self, part: bytes) -> None:
        if len(self._unfinished) + len(part) > self._line_bytes:
            problem = f"It is longer than {self._line_bytes} bytes (set by the limit body_bytes)."
            raise GreenroomError("too_large", f"Line {self._line + 1}: {problem}")
        self._unfinished += part

    def _take_line(self) -> list[Item]:
        text = bytes(self._unfinished).removeprefix(BOM_UTF8).strip()
        self._unfinished.clear()
        self._line += 1
        if not text:
            return []
        with at_line(self._line):
            if self._previous_type == "end":
                raise invalid(None, "Nothing may follow the end line.")
            document = parse(text, "It") if self._previous_type else _header_in(text)
            type = document.pop("type", None) if isinstance(document, dict) else None
            if not (isinstance(type, str) and type in LINES):
                raise invalid("type", f"It must be an object with a type: {', '.join(LINES)}.")
            document = cleaned(document, self._limits.json_depth)
            fields = validated(_adapter(type), document, self._limits)
            self._follow(type, fields)
            value = getattr(self, f"_{type}")(fields)
        self._previous_type = type
        if type not in ("header", "end"):
            self.counts[type] += 1
        return [] if value is None else [Item(self._line, type, value)]

    def _follow(self, type: str, fields: JsonObject) -> None:
        """Keeps versions with their parent, and sees that no parent lacks any."""
        parent, parent_type = self._parent, type.removesuffix("_version")
        if type != parent_type:
            if not parent or (parent.type, parent.fields["id"]) != (parent_type, fields["id"]):
                raise invalid("id", f"A {type} must come right after its {parent_type}.")
            if fields["version"] <= self._last_version:
                raise invalid("version", "Versions must come in rising order, each once.")
            if type == "function_version" and fields["version"] != self._last_version + 1:
                raise invalid("version", f"Version {self._last_version + 1} is missing.")
            self._last_version = fields["version"]
            return
        if parent and parent.type == "procedure" and not self._last_version:
            raise invalid(None, "The procedure before this line has no version.")
        if parent and parent.fields.get("latest_version", self._last_version) != self._last_version:
            raise invalid(None, "The function before this line does not end at its latest_version.")
        self._parent = _Parent(type, fields) if f"{type}_version" in LINES else None
        self._last_version = 0

    @property
    def _parent_fields(self) -> JsonObject:
        assert self._parent
        return self._parent.fields

    def _introduce(self, what: str, name: str) -> None:
        if (what, name) in self._names:
            raise invalid(None, f"The {what} {printable(name)!r} is in the file twice.")
        self._names.add((what, name))

    def _require(self, what: str, name: str) -> None:
        if (what, name) not in self._names:
            raise invalid(None, f"No earlier line has the {what} {printable(name)!r}.")

    def _header(self, line: JsonObject) -> bool:
        if self._previous_type:
            raise invalid(None, "The file has a second header.")
        self._withholds_everything = bool(line["withhold_everything"])
        return self._withholds_everything

    def _module(self, line: JsonObject) -> tuple[str, bytes]:
        if len(line["content"]) > MODULE_BYTES:
            raise invalid("content", "The module is larger than 4 MiB.")
        if hashlib.sha256(line["content"]).hexdigest() != line["sha256"]:
            raise invalid("sha256", "The module's content does not match its sha256.")
        self._introduce("module", line["sha256"])
        return line["sha256"], line["content"]

    def _function(self, line: JsonObject) -> None:
        if line["live_version"] > line["latest_version"]:
            raise invalid("live_version", "live_version is above latest_version.")
        self._introduce("function", line["name"])
        self._introduce("function id", line["id"])

    def _function_version(self, line: JsonObject) -> tuple[Function, int]:
        """The function at this version, and the time when the version was made."""
        self._require("module", line["module_sha256"])
        definition = define(cast(VersionFields, line), b"", self._limits)
        shared = {name: v for name, v in self._parent_fields.items() if name != "latest_version"}
        function = Function(
            **asdict(replace(definition, module_sha256=line["module_sha256"])),
            **shared,
            tool_name=TOOL_PREFIX + shared["name"],
            version=line["version"],
        )
        if function.writes and function.version == function.live_version:
            self._writing_functions.add(function.name)
        return function, line["created_at"]

    def _datastore(self, line: JsonObject) -> Datastore:
        self._introduce("datastore", line["name"])
        if line["schema"] is not None:
            check_schema(line["schema"], "schema")
        if guard := line["write_function"]:
            self._require("function", guard)
            if guard in self._writing_functions:
                raise invalid("write_function", f"{guard!r} declares writes, so it cannot guard.")
        return Datastore(**line)

    def _record(self, line: JsonObject) -> tuple[object, ...]:
        self._require("datastore", line["datastore"])
        if len(data := encode(line["data"])) > (most := self._limits.record_bytes):
            raise invalid("data", f"data is larger than {most} bytes (the limit record_bytes).")
        id, revision = line["etag"].strip('"').split(".")
        place = (line["datastore"], line["person"] or SHARED, line["key"])
        return *place, id, int(revision), data.decode(), line["created_at"], line["updated_at"]

    def _counter(self, line: JsonObject) -> tuple[str, str, int]:
        self._require("datastore", line["datastore"])
        return line["datastore"], line["name"], line["value"]

    def _toolset(self, line: JsonObject) -> Toolset:
        self._introduce("toolset", line["name"])
        return Toolset(**line)

    def _agent(self, line: JsonObject) -> Agent:
        self._introduce("agent", line["name"])
        return Agent(**line)

    def _memory(self, line: JsonObject) -> StoredMemory:
        require_storable(line["content"], "content", self._limits)
        verification, reason = self._judge(line, "content")
        derived = {
            "workspace_id": self._workspace_id,
            "verification": verification,
            "availability": "withheld" if reason else "served",
            "reason": reason,
            "match_key": match_key(line["content"]),
        }
        return convert(line | derived, StoredMemory)

    def _memory_version(self, line: JsonObject) -> StoredMemory:
        current = self._parent_fields
        if line["version"] >= current["version"]:
            raise invalid("version", "An earlier version must be below the memory's own.")
        if any(line[name] != current[name] for name in ("memory_type", "subject_id")):
            raise invalid("subject_id", "An earlier version must have the memory's subject.")
        return self._memory(line)

    def _procedure(self, line: JsonObject) -> None:
        self._introduce("procedure", line["id"])
        if line["visibility"] == "private" and line["owner_agent_id"] is None:
            raise invalid("visibility", "Only an agent's own procedure can be private.")

    def _procedure_version(self, line: JsonObject) -> tuple[StoredProcedure, StoredVersion]:
        if len(line["content"].encode()) > (most := self._limits.procedure_bytes):
            message = f"content is larger than {most} bytes (the limit procedure_bytes)."
            raise invalid("content", message)
        verification, reason = self._judge(line, "name", "description", "content", "reason")
        judged = {"verification": verification, "withheld_because": reason}
        return (
            StoredProcedure(workspace_id=self._workspace_id, **self._parent_fields),
            convert(line | judged, StoredVersion),
        )

    def _judge(self, line: JsonObject, *texts: str) -> tuple[str, str | None]:
        """A text's verification here, and why it is withheld. Only an approval skips screening."""
        verification, reason = line["verification"], line["withheld_because"]
        if verification == ("verified" if reason else "rejected"):
            problem = "must be null for verified text, and given for rejected text"
            raise invalid("withheld_because", f"withheld_because {problem}.")
        flags = filter(None, (screen(line[name] or "") for name in texts))
        if verification != "verified":
            return verification, reason or next(flags, None)
        if self._keep_approvals:
            return verification, None
        by_setting = WITHHELD_BY_SETTING if self._withholds_everything else None
        return "unverified", next(flags, by_setting)

    def _end(self, line: JsonObject) -> None:
        for type in sorted({*line["counts"], *self.counts}):
            if (stated := line["counts"].get(type, 0)) != self.counts[type]:
                found = f"{stated} of the type {printable(type)}, but the file has"
                raise invalid("counts", f"The end line counts {found} {self.counts[type]}.")
        self.left_out = line["left_out"]


def _header_in(text: bytes) -> JsonObject:
    """The version is looked at first, since a newer header may differ in any other way."""
    try:
        header = parse(text, "It")
    except GreenroomError:
        header = None
    if not isinstance(header, dict) or header.get("format") != FORMAT:
        raise invalid(None, _NOT_AN_EXPORT)
    if isinstance(version := header.get("version"), int) and version > VERSION:
        raise invalid(
            "version",
            f"The file has format version {version}, from a newer Greenroom; this one knows up "
            f"to {VERSION}. Upgrade Greenroom.",
        )
    if header.get("type") != "header":
        raise invalid(None, _NOT_AN_EXPORT)
    return header
