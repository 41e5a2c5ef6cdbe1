"""Gathering a function's source from its author's folders.

The result does not depend on the machine: paths have `/`, lines end in LF, and the order is fixed.
So one commit, checked out on Windows and on Linux, deploys as one version.
"""

import os
import re
import unicodedata
from collections.abc import Sequence
from itertools import islice
from pathlib import Path, PurePosixPath

from greenroom.runtime.documents import JsonObject, is_storable, printable
from greenroom.runtime.errors import GreenroomError, invalid
from greenroom.runtime.limits import MIB
from greenroom.runtime.transactions.sources import SUFFIXES

LANGUAGES = {suffix: language for language in SUFFIXES for suffix in SUFFIXES[language]}

# A server's limits are its operator's to set. These are far above their defaults, and only end a
# search that has strayed, as into a home folder.
_MOST_NAMES = 20_000
_MOST_BYTES = 16 * MIB
_MOST_LEVELS = 32

_SKIPPED_FOLDER = re.compile(
    r"tests?|__tests__|__pycache__|__pypackages__|node_modules|site-packages|venv"
)
_SKIPPED_FILE = re.compile(r"(test_.*|.*_test|tests|conftest)\.py|.*\.(test|spec|d)\.m?[jt]s")


def read_source(entry: Path, include: Sequence[Path] = ()) -> JsonObject:
    """The `source` of a definition."""
    if not (language := LANGUAGES.get(entry.suffix)):
        raise invalid("source", f"source must end in one of {', '.join(LANGUAGES)}.")
    own = set(SUFFIXES[language])
    # A library comes with its tables, and one for TypeScript is mostly JavaScript.
    of_libraries = {*own, ".json", *(SUFFIXES["javascript"] if language == "typescript" else ())}
    found = _Gathering()
    try:
        if not entry.is_file():
            raise invalid("source", f"There is no file {entry}.")
        found.add_file(entry, PurePosixPath(entry.name))
        found.add_folder(entry.parent, PurePosixPath(), own)
        for path in sorted(include, key=Path.is_file):  # Folders first, for `place_of`.
            if path.is_dir():
                found.include_folder(path, of_libraries)
            elif not path.is_file():
                raise invalid("include", f"There is no file or folder {path} to include.")
            elif path.suffix in LANGUAGES:
                found.add_file(path, found.claim(path))
            else:
                found.add_file(path, found.place_of(path) or found.claim(path))
    except OSError as error:
        raise invalid("source", f"{error.filename} cannot be read: {error.strerror}.") from None
    files = dict(sorted(found.texts.items()))
    return {"language": language, "entry": _spelled(entry.name), "files": files}


class _Gathering:
    def __init__(self) -> None:
        self.texts: dict[str, str] = {}
        self._origins: dict[str, Path] = {}  # Of every file and folder, by its place.
        self._places: dict[Path, PurePosixPath] = {}  # Of every folder searched.
        self._names_left = _MOST_NAMES
        self._bytes_left = _MOST_BYTES

    def include_folder(self, folder: Path, suffixes: set[str]) -> None:
        place = self.claim(folder)
        self.add_folder(folder, place, suffixes)
        if not any(name.startswith(_spelled(f"{place}/")) for name in self.texts):
            kinds = ", ".join(sorted(suffixes))
            raise invalid("include", f"{folder} has no file to include ({kinds}).")

    def claim(self, path: Path) -> PurePosixPath:
        """Its own name, unless an import of that could also mean something that is here already."""
        name = Path(os.path.normpath(path.absolute())).name
        taken = {place.partition("/")[0] for place in self.texts}
        clashes = [
            top for top in sorted(taken) if _imported_as(top) == _imported_as(_spelled(name))
        ]
        if clashes and not any(self._origins[top].samefile(path) for top in clashes):
            raise _clash("include", self._origins[clashes[0]], path)
        return PurePosixPath(name)

    def place_of(self, file: Path) -> PurePosixPath | None:
        """Where it lies among the code, if it does."""
        folder = self._places.get(file.parent.resolve())
        return None if folder is None else folder / file.name

    def add_folder(
        self, folder: Path, place: PurePosixPath, suffixes: set[str], above: Sequence[Path] = ()
    ) -> None:
        if (real := folder.resolve()) in above:
            raise invalid("source", f"{folder} is a link to a folder that holds it. Remove it.")
        if len(above) > _MOST_LEVELS:
            raise _too_much(folder, f"{_MOST_LEVELS} levels of folders")
        self._places[real], self._origins[_spelled(str(place))] = place, folder
        for name in self._names_in(folder):
            path = folder / name
            if name.startswith("."):
                continue
            if path.is_dir():
                if not (_SKIPPED_FOLDER.fullmatch(name) or _is_environment(path)):
                    self.add_folder(path, place / name, suffixes, [*above, real])
            elif path.suffix in suffixes and not _SKIPPED_FILE.fullmatch(name):
                self.add_file(path, place / name)

    def add_file(self, file: Path, place: PurePosixPath) -> None:
        size = file.stat().st_size
        if not file.is_file():  # Reading a pipe would wait for ever.
            raise invalid("source", f"{file} is not an ordinary file.")
        if not is_storable(name := _spelled(str(place))):
            raise invalid("source", f"The name {printable(name)} is not UTF-8. Rename the file.")
        if name in self.texts:
            if self._origins[name].samefile(file):
                return
            raise _clash("source", self._origins[name], file)
        self._bytes_left -= size
        if self._bytes_left < 0:
            raise _too_much(file, f"{_MOST_BYTES // MIB} MiB of source")
        self._origins[name], self.texts[name] = file, _text_of(file)

    def _names_in(self, folder: Path) -> list[str]:
        with os.scandir(folder) as entries:
            names = [entry.name for entry in islice(entries, self._names_left + 1)]
        self._names_left -= len(names)
        if self._names_left < 0:
            raise _too_much(folder, f"{_MOST_NAMES:,} files and folders")
        return sorted(names)


def _is_environment(folder: Path) -> bool:
    return (folder / "pyvenv.cfg").exists() or (folder / "conda-meta").is_dir()


def utf8_text(file: Path) -> str | None:
    try:
        text = file.read_text("utf-8-sig")
    except UnicodeDecodeError:
        return None
    return None if "\0" in text else text  # UTF-16 without its mark decodes, with many a NUL.


def _text_of(file: Path) -> str:
    if (text := utf8_text(file)) is None:
        raise invalid("source", f"{file} is not UTF-8 text. Save it as UTF-8.")
    return text


def _spelled(name: str) -> str:
    """As an import spells it, where macOS may have split a letter from its accent."""
    return unicodedata.normalize("NFC", name)


def _imported_as(name: str) -> str:
    stem, _, suffix = name.rpartition(".")
    return stem if f".{suffix}" in LANGUAGES else name


def _clash(field: str, first: Path, second: Path) -> GreenroomError:
    return invalid(field, f"{first} and {second} would have the same name. Rename one.")


def _too_much(path: Path, bound: str) -> GreenroomError:
    advice = "Give the code a folder of its own, and include only what it imports."
    return invalid("source", f"With {path} there are more than {bound}. {advice}")
