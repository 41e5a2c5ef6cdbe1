"""Compiled interpreters on disk, one zip archive each. Losing them costs only time.

They are native code, so a file or folder that another user could have written is never read.
"""

import os
import stat
import sys
import tempfile
import zipfile
from contextlib import suppress
from pathlib import Path
from typing import cast

import msgspec
import platformdirs
import wasmtime

from greenroom.runtime.source import Language
from greenroom.sandbox.interpreters import packages
from greenroom.sandbox.layout import Layout

# Of each interpreter, so that a few installations of Greenroom can share the folder.
_KEPT = 3


def archive_for(language: Language) -> Path:
    return _folder() / f"{language}-{packages.fingerprint(language)}.zip"


def is_outdated(archive: Path) -> bool:
    """Whether Greenroom's files have changed since it was named, as by an upgrade or an edit."""
    language, _, rest = archive.name.partition("-")
    return not rest.startswith(packages.fingerprint(cast(Language, language)))


def _folder() -> Path:
    """A user who has no home to keep it in, as in many containers, gets a temporary folder."""
    with suppress(RuntimeError, OSError):  # The first is for a user who has no home at all.
        usual = platformdirs.user_cache_path("greenroom") / "interpreters"
        if sys.platform != "win32" and not os.environ.get("XDG_CACHE_HOME"):
            usual.mkdir(mode=0o700, parents=True, exist_ok=True)
        return usual
    return Path(tempfile.gettempdir(), f"greenroom-interpreters-{os.geteuid()}")


def can_keep(archive: Path) -> bool:
    try:
        archive.parent.mkdir(mode=0o700, parents=True, exist_ok=True)
        return _is_trusted(archive.parent.stat()) and os.access(archive.parent, os.W_OK)
    except OSError:
        return False


def read(engine: wasmtime.Engine, archive: Path) -> tuple[list[wasmtime.Module], Layout] | None:
    """None if it is missing, not to be trusted, damaged, or made for another processor."""
    try:
        with archive.open("rb") as file:
            if not (_is_trusted(os.fstat(file.fileno())) and _is_trusted(archive.parent.stat())):
                return None
            with zipfile.ZipFile(file) as members:  # It checks each one's CRC.
                layout = msgspec.json.decode(members.read("layout"), type=Layout)
                code = (members.read(str(index)) for index in range(len(layout.imports)))
                return [wasmtime.Module.deserialize(engine, module) for module in code], layout
    except Exception:  # Damage can make zipfile raise nearly anything.
        return None


def write(archive: Path, modules: list[wasmtime.Module], layout: Layout) -> None:
    """The caller holds the lock for this language."""
    language = archive.name.partition("-")[0]
    for abandoned in archive.parent.glob(f"{language}-*.part"):
        abandoned.unlink()
    descriptor, part = tempfile.mkstemp(".part", f"{language}-", archive.parent)
    try:
        with os.fdopen(descriptor, "wb") as file, zipfile.ZipFile(file, "w") as members:
            members.writestr("layout", msgspec.json.encode(layout))
            for index, module in enumerate(modules):
                members.writestr(str(index), module.serialize())
        Path(part).replace(archive)
    finally:
        Path(part).unlink(missing_ok=True)
    by_age = sorted(archive.parent.glob(f"{language}-*.zip"), key=os.path.getmtime)
    for old in set(by_age[:-_KEPT]) - {archive}:
        with suppress(PermissionError):  # On Windows, while another process reads it.
            old.unlink()


def _is_trusted(status: os.stat_result) -> bool:
    if sys.platform == "win32":
        return True  # The user's profile is private there by its access list.
    others_write = status.st_mode & (stat.S_IWGRP | stat.S_IWOTH)
    return status.st_uid in (os.geteuid(), 0) and not others_write
