"""A version's source: what is accepted, and how it is stored.

It is stored where modules are, as JSON with sorted keys, so that its hash does not depend on the
order of its files. Such JSON has a fixed beginning, which no module has.
"""

import re
from pathlib import PurePosixPath
from typing import Literal

import msgspec
from typing_extensions import TypedDict

from greenroom.runtime.documents import encode_sorted, is_storable, printable
from greenroom.runtime.errors import invalid
from greenroom.runtime.fields import strict
from greenroom.runtime.limits import Limits
from greenroom.runtime.source import Language, Source

SUFFIXES: dict[Language, tuple[str, ...]] = {
    "python": (".py",),
    "typescript": (".ts", ".mts"),
    "javascript": (".js", ".mjs"),
}
PATH_CHARS = 255

_BEGINNING = b'{"entry":'
_NOT_IN_PATH = re.compile("[\x00-\x1f\x7f-\x9f\ud800-\udfff]")
_ABSOLUTE = re.compile("/|[A-Za-z]:/")


@strict
class SourceFields(TypedDict):
    language: Language
    entry: str
    files: dict[str, str]


class FunctionSource(Source, frozen=True):
    """A version's source, as it was sent."""


def pack_source(
    source: SourceFields, limits: Limits, field: Literal["source", "app"] = "source"
) -> bytes:
    """The bytes to store. It checks everything about a source except that it loads."""
    if problem := size_problem(source["files"], limits, field) or _layout_problem(source):
        raise invalid(field, problem)
    return encode_sorted(source)


def is_source(stored: bytes) -> bool:
    return stored.startswith(_BEGINNING)


def unpack_source(stored: bytes) -> FunctionSource:
    return msgspec.json.decode(stored, type=FunctionSource)


def size_problem(files: dict[str, str], limits: Limits, field: str) -> str | None:
    size = sum(len(text.encode(errors="surrogatepass")) for text in files.values())
    for unit, count in (("files", len(files)), ("bytes", size)):
        if count > (most := getattr(limits, f"{field}_{unit}")):
            return f"The {field} has {count} {unit}; the limit {field}_{unit} is {most}."
    return None


def _layout_problem(source: SourceFields) -> str | None:
    language, entry, files = source["language"], source["entry"], source["files"]
    for path, text in files.items():
        if problem := _path_problem(path):
            return f"The path {printable(path)!r} {problem}."
        if not is_storable(text):
            return f"{path} holds a NUL character or a lone surrogate. Save it as UTF-8."
        if clash := _clash(path, files, language):
            return clash
    if entry not in files:
        return f"The entry {printable(entry)!r} is not among the files."
    if PurePosixPath(entry).suffix not in SUFFIXES[language]:
        return f"The entry {entry!r} must end in {' or '.join(SUFFIXES[language])} for {language}."
    return None


def _path_problem(path: str) -> str | None:
    if len(path) > PATH_CHARS:
        return f"is longer than {PATH_CHARS} characters"
    if _NOT_IN_PATH.search(path):
        return "holds a control character or a lone surrogate"
    if "\\" in path:
        return "holds a backslash; separate folders with /"
    if _ABSOLUTE.match(path):
        return "must be relative"
    if not {"", ".", ".."}.isdisjoint(path.split("/")):
        return "must have no part that is empty, . or .."
    return None


def _clash(path: str, files: dict[str, str], language: Language) -> str | None:
    folder = path
    while folder := folder.rpartition("/")[0]:
        if folder in files:
            return f"{folder} is a file, and also the folder of {path}."
    package = path.removesuffix(".py") + "/__init__.py"
    if language == "python" and path.endswith(".py") and package in files:
        return f"{path} and {package} are the same module. Keep one of them."
    return None
