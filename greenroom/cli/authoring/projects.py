"""New function projects, from the templates beside this file."""

import shutil
import subprocess
from pathlib import Path
from typing import NamedTuple

from greenroom.runtime.errors import invalid

TEMPLATES = Path(__file__).with_name("templates")

# These run from source. With each is its entry file, and the templates that go with its own.
INTERPRETED = {
    "python": ("main.py", ["source"]),
    "typescript": ("main.ts", ["source", "declarations"]),
    "javascript": ("main.js", ["source", "declarations"]),
}


class Language(NamedTuple):
    """One that is compiled to a module."""

    install: str
    wasi: str = "strict"
    built: str = ""  # What its toolchain leaves in the folder.


LANGUAGES = {
    "rust": Language(
        "Install Rust from https://rustup.rs and run: rustup target add wasm32-wasip1. Or on "
        "Debian: apt install rustc cargo lld libstd-rust-dev-wasm32 librust-serde-json-dev",
        built="target/",
    ),
    "assemblyscript": Language(
        "Install Node.js 20 or newer, with npm, from https://nodejs.org", built="node_modules/"
    ),
    "go": Language("Install Go 1.21 or newer from https://go.dev/dl", wasi="frozen"),
    "c": Language("Install Zig, which brings a C compiler for WASI: pip install ziglang"),
}

_SOURCE = """\
source = "{entry}" # The other files of its language in this folder go with it, except tests.
# include = ["../common"] # Adds a folder or a file from elsewhere, such as a library."""
_MODULE = """\
module = "{name}.wasm" # What `make` builds.
wasi = "{wasi}" # "frozen" adds a constant clock and fixed random bytes, which Go needs to start."""
_SOURCE_RECORDS = "The function finds them in `call.reads`, and writes with `call.put`."
_MODULE_RECORDS = "The function is given `reads` beside `arguments`, and answers with `operations`."


def start_project(folder: Path, language_name: str) -> str:
    """Says what to do next."""
    from greenroom.runtime.fields import NAME  # Here, since --help needs only LANGUAGES.

    if not NAME.fullmatch(folder.name):
        rule = "1 to 54 letters, digits, _ and -, with a letter or digit first"
        raise invalid("name", f"A function's name takes {rule}.")
    if folder.exists() and (folder.is_file() or any(folder.iterdir())):
        raise invalid("name", f"{folder} exists already, and is not an empty folder.")
    if language_name in INTERPRETED:
        entry, templates = INTERPRETED[language_name]
        blanks = {"program": _SOURCE.format(entry=entry), "built": "__pycache__/\nnode_modules/"}
        _copy(["common", *templates, language_name], folder, blanks | {"records": _SOURCE_RECORDS})
        return _next_steps(folder, "greenroom run", "pytest", "greenroom deploy")
    language = LANGUAGES[language_name]
    program = _MODULE.format(name=folder.name, wasi=language.wasi)
    blanks = {"program": program, "built": f"*.wasm\n{language.built}", "install": language.install}
    _copy(["common", language_name], folder, blanks | {"records": _MODULE_RECORDS})
    steps = _next_steps(folder, "make", "greenroom run", "greenroom deploy")
    return f"{steps}\n\n{missing}" if (missing := _missing_tool(folder)) else steps


def _copy(templates: list[str], folder: Path, blanks: dict[str, str]) -> None:
    # pytest wants each test file to have a name of its own.
    renamed = {"gitignore": ".gitignore", "test.py": f"test_{folder.name.replace('-', '_')}.py"}
    for template in (TEMPLATES / name for name in templates):
        for file in filter(Path.is_file, template.rglob("*")):
            if file.suffix == ".pyc":  # pip compiles every Python file that it installs.
                continue
            text = file.read_text("utf-8")
            for blank, value in {"name": folder.name, **blanks}.items():
                text = text.replace(f"@{blank}@", value)
            copy = folder / renamed.get(file.name, file.relative_to(template))
            copy.parent.mkdir(parents=True, exist_ok=True)
            copy.write_text(text, "utf-8")


def _next_steps(folder: Path, *commands: str) -> str:
    return "\n  ".join([f"Made {folder}. Next:\n", f"cd {folder}", *commands])


def _missing_tool(folder: Path) -> str:
    if not shutil.which("make"):
        return "Install make, or type the commands of the Makefile yourself."
    check = subprocess.run(["make", "-s", "toolchain"], cwd=folder, capture_output=True, text=True)
    return check.stdout.strip() if check.returncode else ""
