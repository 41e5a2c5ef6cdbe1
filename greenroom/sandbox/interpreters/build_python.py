"""Makes CPython with `python_guest` loaded, as a component. No user's file ever comes here.

Objects without a hash of their own hash by address, so sets have the same order on every server
only if every build lays the heap out alike. A fixed hash seed is not enough for that: imports list
folders, in an order that depends on the disk. So a first pass copies the standard library out, and
the second imports everything from one sorted archive.
"""

import os
import subprocess
import sys
import zipfile
from pathlib import Path

import wasmtime

from greenroom.sandbox.interpreters.packages import files_for_apps

GUEST = Path(__file__).with_name("python_guest")

# Large, and of no use without a screen, a network, threads or files.
_LEFT_OUT = {
    *("_pyrepl", "asyncio", "concurrent", "ctypes", "curses", "dbm", "ensurepip", "idlelib"),
    *("multiprocessing", "pydoc_data", "site-packages", "sqlite3", "test", "tkinter"),
    *("turtle.py", "turtledemo", "venv", "wsgiref", "xmlrpc"),
}


def build_component(work: Path) -> bytes:
    first, second = work / "first", work / "second"
    first.mkdir()
    (first / "collect.py").write_bytes((GUEST / "collect.py").read_bytes())
    _componentize(first, "collect")
    second.mkdir()
    _pack(first / "library", second / "library.zip")
    environment = wasmtime.wat2wasm((GUEST / "environment.wat").read_text(encoding="utf-8"))
    (second / "environment.abi3.so").write_bytes(environment)
    return _componentize(second, "_guest.main")


def _pack(library: Path, archive: Path) -> None:
    files = {path.relative_to(library).as_posix(): path for path in library.rglob("*.py")}
    files |= {f"_guest/{path.name}": path for path in GUEST.glob("*.py")} | files_for_apps()
    with zipfile.ZipFile(archive, "w") as packed:
        for name in sorted(files):
            if name.partition("/")[0] not in _LEFT_OUT:
                packed.writestr(zipfile.ZipInfo(name), files[name].read_bytes())


def _componentize(folder: Path, app: str) -> bytes:
    # The tool offers its guest the packages of the virtual environment, so it gets an empty one.
    empty = folder.with_name("environment")
    (empty / "lib" / "site-packages").mkdir(parents=True, exist_ok=True)
    output = folder.with_suffix(".wasm")
    tool = [sys.executable, "-P", "-c", "import componentize_py; componentize_py.script()"]
    options = ["--quiet", "--wit-path", str(GUEST / "guest.wit"), "--world", "guest"]
    command = ["componentize", "--stub-wasi", "--python-path", ".", app, "--output", str(output)]
    environment = os.environ | {"VIRTUAL_ENV": str(empty)}
    subprocess.run([*tool, *options, *command], cwd=folder, env=environment, check=True)
    return output.read_bytes()
