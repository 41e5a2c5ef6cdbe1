"""New functions and projects, from the templates beside this file."""

import shlex
import shutil
import subprocess
from pathlib import Path
from typing import NamedTuple

from greenroom.runtime.errors import invalid

TEMPLATES = Path(__file__).with_name("templates")

# These run from source. With each is its entry file, and the templates that go with its own.
INTERPRETED = {
    "python": ("main.py", []),
    "typescript": ("main.ts", ["declarations"]),
    "javascript": ("main.js", ["declarations"]),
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
wasi = "{wasi}" # "frozen" adds a constant clock and random bytes, which Go needs to start."""
_SOURCE_RECORDS = "The function finds them in `call.reads`, and writes with `call.put`."
_MODULE_RECORDS = "The function is given `reads` beside `arguments`, and answers with `operations`."


def start_function(folder: Path, language_name: str) -> str:
    """Says what to do next."""
    from greenroom.runtime.fields import NAME  # Here, since --help needs only LANGUAGES.

    if not NAME.fullmatch(folder.name):
        rule = "1 to 54 letters, digits, _ and -, with a letter or digit first"
        raise invalid("name", f"A function's name takes {rule}.")
    _require_empty(folder)
    blanks = _blanks(language_name, folder.name)
    if language_name in INTERPRETED:
        _copy(["common", "source", *_templates_of(language_name)], folder, blanks)
        return _next_steps(folder, "greenroom run", "pytest", "greenroom deploy")
    _copy(["common", language_name], folder, blanks)
    return _next_steps(folder, "make", "greenroom run", "greenroom deploy") + _missing_tool(folder)


def start_app(folder: Path) -> str:
    """A small shop in typed Python."""
    _require_empty(folder)
    _copy(["app"], folder, {})
    call = """greenroom call buy '{"sku": "MUG", "quantity": 2}' --person ann"""
    return _dev_steps(folder, call)


def start_project(folder: Path, language_name: str) -> str:
    """A small shop. Its function is the language's own template, with the code of an order."""
    _require_empty(folder)
    blanks, order = _blanks(language_name, "order"), folder / "functions" / "order"
    _copy(["project"], folder, blanks)
    _copy([*_templates_of(language_name), "order/common", f"order/{language_name}"], order, blanks)
    call = """greenroom call order '{"sku": "MUG", "quantity": 2}'"""
    missing = "" if language_name in INTERPRETED else _missing_tool(order)
    return _dev_steps(folder, call) + missing


def _dev_steps(folder: Path, call: str) -> str:
    steps = f"{_next_steps(folder, 'greenroom dev')}\n\nThen, there in another terminal:\n"
    return f"{steps}\n  {call}\n  pytest"


def _require_empty(folder: Path) -> None:
    if folder.exists() and (folder.is_file() or any(folder.iterdir())):
        raise invalid("name", f"{folder} exists already, and is not an empty folder.")


def _templates_of(language_name: str) -> list[str]:
    return [*INTERPRETED.get(language_name, ("", []))[1], language_name]


def _blanks(language_name: str, name: str) -> dict[str, str]:
    if language_name in INTERPRETED:
        program = _SOURCE.format(entry=INTERPRETED[language_name][0])
        built = "__pycache__/\nnode_modules/"
        return {"name": name, "program": program, "built": built, "records": _SOURCE_RECORDS}
    language = LANGUAGES[language_name]
    return {
        "name": name,
        "program": _MODULE.format(name=name, wasi=language.wasi),
        "built": f"*.wasm\n{language.built}",
        "install": language.install,
        "records": _MODULE_RECORDS,
    }


def _copy(templates: list[str], folder: Path, blanks: dict[str, str]) -> None:
    """A later template's file replaces an earlier one's."""
    # pytest wants each test file to have a name of its own.
    renamed = {"gitignore": ".gitignore", "test.py": f"test_{folder.name.replace('-', '_')}.py"}
    for template in (TEMPLATES / name for name in templates):
        for file in filter(Path.is_file, template.rglob("*")):
            if file.suffix == ".pyc":  # pip compiles every Python file that it installs.
                continue
            text = file.read_text("utf-8")
            for blank, value in blanks.items():
                text = text.replace(f"@{blank}@", value)
            copy = folder / renamed.get(file.name, file.relative_to(template))
            copy.parent.mkdir(parents=True, exist_ok=True)
            copy.write_text(text, "utf-8")


def _next_steps(folder: Path, *commands: str) -> str:
    return "\n  ".join([f"Made {folder}. Next:\n", f"cd {shlex.quote(str(folder))}", *commands])


def _missing_tool(folder: Path) -> str:
    if not shutil.which("make"):
        return "\n\nInstall make, or type the commands of the Makefile yourself."
    check = subprocess.run(["make", "-s", "toolchain"], cwd=folder, capture_output=True, text=True)
    return f"\n\n{check.stdout.strip()}" if check.returncode else ""
