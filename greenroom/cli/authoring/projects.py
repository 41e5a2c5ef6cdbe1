"""New function projects, from the templates beside this file."""

import shutil
import subprocess
from pathlib import Path
from typing import NamedTuple

from greenroom.runtime.errors import invalid

TEMPLATES = Path(__file__).with_name("templates")


class Language(NamedTuple):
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


def start_project(folder: Path, language_name: str) -> str:
    """Says what to do next."""
    from greenroom.runtime.fields import NAME  # Here, since --help needs only LANGUAGES.

    if not NAME.fullmatch(folder.name):
        rule = "1 to 54 letters, digits, _ and -, with a letter or digit first"
        raise invalid("name", f"A function's name takes {rule}.")
    if folder.exists() and (folder.is_file() or any(folder.iterdir())):
        raise invalid("name", f"{folder} exists already, and is not an empty folder.")
    language = LANGUAGES[language_name]
    for template in (TEMPLATES / "common", TEMPLATES / language_name):
        for source in filter(Path.is_file, template.rglob("*")):
            text = source.read_text("utf-8")
            for blank, value in {"name": folder.name, **language._asdict()}.items():
                text = text.replace(f"@{blank}@", value)
            name = ".gitignore" if source.name == "gitignore" else source.relative_to(template)
            (folder / name).parent.mkdir(parents=True, exist_ok=True)
            (folder / name).write_text(text, "utf-8")
    steps = f"Made {folder}. Next:\n\n  cd {folder}\n  make\n  greenroom run\n  greenroom deploy"
    return f"{steps}\n\n{missing}" if (missing := _missing_tool(folder)) else steps


def _missing_tool(folder: Path) -> str:
    if not shutil.which("make"):
        return "Install make, or type the commands of the Makefile yourself."
    check = subprocess.run(["make", "-s", "toolchain"], cwd=folder, capture_output=True, text=True)
    return check.stdout.strip() if check.returncode else ""
