"""An app's dependencies, copied from the distributions that are installed where this runs.

Only their metadata and files are read. None of them is imported.
"""

import re
from collections.abc import Iterator, Sequence
from importlib import metadata
from importlib.util import decode_source
from pathlib import Path
from typing import NamedTuple

from packaging.requirements import InvalidRequirement, Requirement
from packaging.utils import canonicalize_name

from greenroom.manifests.source_files import utf8_text
from greenroom.runtime.errors import GreenroomError, invalid

# Markers are judged for the sandbox, so that Windows and Linux deploy the same files.
SANDBOX = {
    "implementation_name": "cpython",
    "implementation_version": "3.14.0",
    "os_name": "posix",
    "platform_machine": "wasm32",
    "platform_python_implementation": "CPython",
    "platform_release": "0.0.0",
    "platform_system": "wasi",
    "platform_version": "0.0.0",
    "python_full_version": "3.14.0",
    "python_version": "3.14",
    "sys_platform": "wasi",
}

_PROVIDED = ("greenroom", "annotated-types")  # The sandbox has these.
_COMPILED = re.compile(r".*\.(so(\.\d+)*|pyd|dylib|dll)")
# Scripts, metadata, tests, caches, and what only installers and type checkers read.
_UNUSED = re.compile(
    r"(\.\.|[^/]*\.(dist|egg)-info|(.*/)?(tests|__pycache__))/.*|.*\.(pyc|pyi|pth|typed)"
)


class Dependencies(NamedTuple):
    files: dict[str, str]
    warnings: list[str]


def read_dependencies(written: Sequence[str]) -> Dependencies:
    found = Dependencies({}, [])
    seen: dict[str, set[str]] = {}  # The extras that have been followed, by distribution.
    for index, text in enumerate(written):
        try:
            for distribution in _needed(text, seen, parent=None, parent_extras={""}):
                _add_files(distribution, found)
        except GreenroomError as error:
            raise error.on(f"dependencies[{index}]") from None
    return found


def _needed(
    text: str, seen: dict[str, set[str]], parent: str | None, parent_extras: set[str]
) -> Iterator[metadata.Distribution]:
    """The distribution that a requirement names and all that it requires, except those seen."""
    try:
        wanted = Requirement(text)
    except InvalidRequirement:
        example = '"python-dateutil" or "python-dateutil>=2.9"'
        raise invalid(None, f"{text!r} is no requirement. Write one as {example}.") from None
    name, marker = canonicalize_name(wanted.name), wanted.marker
    applies = not marker or any(marker.evaluate(SANDBOX | {"extra": e}) for e in parent_extras)
    if name in _PROVIDED or not applies:
        return
    distribution = _installed(wanted, parent)
    if name not in seen:
        yield distribution
    if extras := {"", *wanted.extras} - seen.setdefault(name, set()):
        seen[name] |= extras
        for each in distribution.requires or ():
            yield from _needed(each, seen, wanted.name, extras)


def _installed(wanted: Requirement, parent: str | None) -> metadata.Distribution:
    subject = f"{wanted.name}, which {parent} requires," if parent else wanted.name
    cure = f'Run: pip install "{wanted.name}{wanted.specifier}"'
    try:
        found = metadata.distribution(wanted.name)
    except metadata.PackageNotFoundError:
        if others := metadata.packages_distributions().get(wanted.name):
            cure = f'Name the distribution that has this module: "{others[0]}".'
        raise invalid(None, f"{subject} is not installed beside greenroom. {cure}") from None
    if wanted.specifier and not wanted.specifier.contains(found.version, prereleases=True):
        raise invalid(None, f"{subject} is installed at version {found.version}. {cure}")
    offered = set(map(canonicalize_name, found.metadata.get_all("Provides-Extra") or ()))
    unknown = sorted(set(map(canonicalize_name, wanted.extras)) - offered)
    if unknown and parent is None:  # The author cannot mend a library's own mistake.
        known = ", ".join(sorted(offered)) or "none"
        raise invalid(None, f"{wanted.name} has no extra {unknown[0]!r}. It has {known}.")
    if compiled := next((f for f in found.files or () if _COMPILED.fullmatch(f.name)), None):
        problem = f"{subject} has compiled code ({compiled}), and the sandbox runs only Python."
        raise invalid(None, f"{problem} Use a package in pure Python.")
    if not found.read_text("RECORD") or _is_editable(found):
        cure = "Install it with pip and without -e, or add its folder with `include`."
        raise invalid(None, f"{subject} is installed without a list of its files. {cure}")
    return found


def _is_editable(distribution: metadata.Distribution) -> bool:
    return bool(re.search(r'"editable":\s*true', distribution.read_text("direct_url.json") or ""))


def _add_files(distribution: metadata.Distribution, found: Dependencies) -> None:
    name, binary = distribution.name, []
    for path in sorted(distribution.files or ()):
        if path.is_absolute() or _UNUSED.fullmatch(str(path)):
            continue
        file = Path(path.locate())
        try:
            text = decode_source(file.read_bytes()) if path.suffix == ".py" else utf8_text(file)
        except (OSError, SyntaxError, UnicodeDecodeError):
            raise invalid(None, f"{file} cannot be read. Install {name} again.") from None
        if text is None:
            binary.append(path)
        else:
            found.files[str(path)] = text
    if binary:
        more = f" and {len(binary) - 1} more" if len(binary) > 1 else ""
        warning = f"An app holds only text files, so {name} goes without {binary[0]}{more}."
        found.warnings.append(warning)
