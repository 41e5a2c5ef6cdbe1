"""An interpreter that is ready for use, from the cache or from a build.

It is compiled code with no user's data in it, and reading it takes a tenth of a second. So a
process opens each one once, and all its sandboxes share it.
"""

import functools
import logging
import os
import signal
import subprocess
import sys
import tempfile
import threading
import time
from contextlib import suppress
from pathlib import Path

import wasmtime

from greenroom.runtime.errors import GreenroomError
from greenroom.runtime.source import Language
from greenroom.sandbox.interpreters import cache, packages
from greenroom.sandbox.layout import HOST, Layout
from greenroom.sandbox.native import Machine, new_interpreter_engine
from greenroom.sandbox.watchdog import Watchdog

log = logging.getLogger("greenroom.interpreters")

_BUILD_SECONDS = 900
_POLL_SECONDS = 0.1


class Interpreter:
    def __init__(
        self, engine: wasmtime.Engine, modules: list[wasmtime.Module], layout: Layout
    ) -> None:
        self._engine = engine
        self._modules = modules
        self._layout = layout
        self._host_functions = {
            name: signature
            for module, imports in zip(modules, layout.imports, strict=True)
            if any(provider == HOST for provider, _ in imports)
            for (provider, name), wanted in zip(imports, module.imports, strict=True)
            if provider == HOST and isinstance(signature := wanted.type, wasmtime.FuncType)
        }
        # Never entered: snapshots are differences from its memory.
        self.pristine = self.new_machine()

    def new_machine(self) -> Machine:
        return Machine(self._engine, self._modules, self._layout, self._host_functions)


_opened: dict[Path, Interpreter] = {}  # By the archive that was asked for.
_making_engine = threading.Lock()
_engine = functools.cache(new_interpreter_engine)


def shared_engine() -> wasmtime.Engine:
    """A new epoch only makes each guest look at its own deadline, so sandboxes can share this."""
    with _making_engine:
        return _engine()


def open_interpreter(language: Language, stop: Watchdog, *, portable: bool) -> Interpreter:
    packages.require(language)
    for_this_processor = cache.archive_for(language)
    for_any_processor = for_this_processor.with_suffix(".portable.zip")
    archive = for_any_processor if portable else for_this_processor
    if archive not in _opened:
        _opened[archive] = _read_or_build(language, archive, for_any_processor, portable, stop)
    return _opened[archive]


def _read_or_build(
    language: Language, archive: Path, for_any_processor: Path, portable: bool, stop: Watchdog
) -> Interpreter:
    engine = shared_engine()
    for kept in dict.fromkeys([archive, for_any_processor]):
        if found := cache.read(engine, kept):
            return Interpreter(engine, *found)
    if os.path.exists(archive):  # noqa: PTH110  (Path.exists raises if the folder is closed)
        log.warning(
            "%s is damaged, is not private, or was made on another kind of processor. "
            "For an image, use greenroom prepare --portable.",
            archive,
        )
    with tempfile.TemporaryDirectory(prefix="greenroom-", ignore_cleanup_errors=True) as work:
        wait = "about a minute" if language == "python" else "a few seconds"
        log.warning("Preparing the %s interpreter, which takes %s.", language, wait)
        spare = Path(work, archive.name)
        _build(language, archive if cache.can_keep(archive) else spare, spare, portable, stop)
        if spare.exists() and cache.is_outdated(archive):
            log.warning("It cannot be kept: Greenroom's files have changed during the build.")
        elif spare.exists():
            log.warning("It cannot be kept: %s is not both private and writable.", archive.parent)
        if found := cache.read(engine, spare if spare.exists() else archive):
            return Interpreter(engine, *found)
    raise _unavailable(language, "what was built could not be read")


def _build(language: Language, archive: Path, spare: Path, portable: bool, stop: Watchdog) -> None:
    work = spare.parent
    command = [sys.executable, "-P", "-m", f"{__package__}.building", language]
    search_path = os.pathsep.join(str(Path(folder).absolute()) for folder in sys.path if folder)
    environment = os.environ | {"PYTHONPATH": search_path, "TMPDIR": str(work), "TMP": str(work)}
    deadline = time.monotonic() + _BUILD_SECONDS
    with subprocess.Popen(
        [*command, archive, spare, "portable" if portable else "native"],
        stdin=subprocess.DEVNULL,
        stdout=subprocess.PIPE,
        stderr=subprocess.STDOUT,
        cwd=work,
        env=environment,
        errors="replace",
        start_new_session=True,
    ) as builder:
        try:
            output = _wait_for(builder, deadline, stop)
        finally:
            if builder.poll() is None:
                _kill(builder)
    if output is None:
        raise _unavailable(language, "its build was stopped")
    if builder.returncode:
        log.error("The build of the %s interpreter failed:\n%s", language, output)
        raise _unavailable(language, "its build failed, and the log says why")


def _wait_for(builder: "subprocess.Popen[str]", deadline: float, stop: Watchdog) -> str | None:
    while not stop.interrupted and time.monotonic() < deadline:
        with suppress(subprocess.TimeoutExpired):
            return builder.communicate(timeout=_POLL_SECONDS)[0]
    return None


def _kill(builder: "subprocess.Popen[str]") -> None:
    if sys.platform == "win32":
        builder.kill()
    else:
        os.killpg(builder.pid, signal.SIGKILL)  # With the tool that it has started.


def _unavailable(language: Language, reason: str) -> GreenroomError:
    return GreenroomError("unavailable", f"The {language} interpreter is not ready: {reason}.")
