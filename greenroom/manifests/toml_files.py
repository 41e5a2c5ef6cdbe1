"""Reading TOML, and finding the line that a refusal is about."""

import re
import tomllib
from pathlib import Path
from typing import Any

from greenroom.manifests.source_files import utf8_text
from greenroom.runtime.documents import JsonObject
from greenroom.runtime.errors import invalid

_MOST_LINES = 1000  # Finding one parses the file once for each line above it.
_ADVICE = {
    r"[“”‘’]": "Type straight quotes in place of curly ones.",
    r"[\u00a0\u2007\u202f\u3000]": "Type ordinary spaces in place of no-break or wide ones.",
    r'"[^"]*\\': "Write a path with /, since \\ begins an escape.",
}


def read_toml(file: Path) -> JsonObject:
    if (text := utf8_text(file)) is None:
        raise invalid(None, "It is not UTF-8 text. Save it as UTF-8.")
    try:
        return tomllib.loads(text)
    except (tomllib.TOMLDecodeError, RecursionError) as error:
        number = re.search(r"at line (\d+)", str(error))
        line = text.split("\n")[int(number[1]) - 1] if number else ""
        advice = next((f" {say}" for sign, say in _ADVICE.items() if re.search(sign, line)), "")
        raise invalid(None, f"It is not valid TOML: {error}.{advice}") from None


def place_of(file: Path, field: str | None) -> str:
    """`file:line` for a field such as `datastores.orders.indexes[0]`, or for what holds it."""
    path = [int(n) if n else name for n, name in re.findall(r"\[(\d+)]|([^.[]+)", field or "")]
    try:
        lines = file.read_text("utf-8-sig").split("\n")[:_MOST_LINES]
    except (OSError, UnicodeDecodeError):
        return str(file)
    # The parser keeps no positions. So see after which statement the field first exists.
    found, deepest, start = None, 0, 1
    for end in range(1, len(lines) + 1):
        try:
            depth = _depth(tomllib.loads("\n".join(lines[:end])), path)
        except (tomllib.TOMLDecodeError, RecursionError):
            continue
        if depth > deepest:
            found, deepest = start, depth
        if deepest == len(path):
            break
        start = end + 1
    return f"{file}:{found}" if found else str(file)


def _depth(value: Any, path: list[Any]) -> int:
    for depth, step in enumerate(path):
        steps = range(len(value)) if isinstance(value, list) else value
        if not isinstance(value, dict | list) or step not in steps:
            return depth
        value = value[step]
    return len(path)
