"""Templates, and the filters with which they show users' text as text."""

from collections.abc import Iterator, Mapping
from datetime import UTC, datetime
from difflib import SequenceMatcher
from typing import Any

import regex
from jinja2 import Environment, PackageLoader, StrictUndefined
from markupsafe import Markup, escape

from greenroom.http.dashboard.edits import fingerprints
from greenroom.runtime.errors import GreenroomError

MOST_PIECES = 3000  # Comparing takes quadratic time at worst.

# Characters that a model reads and a person does not see. Joiners shape emoji and some scripts.
_INVISIBLE = regex.compile(r"(?V1)[[\p{Cf}\p{Cc}\U000E0100-\U000E01EF]--[\u200c\u200d\n\r\t]]")
_WORDS = regex.compile(r"\s+|\w+|[^\w\s]")


def render(template: str, values: Mapping[str, Any]) -> bytes:
    return _TEMPLATES.get_template(template).render(values).encode(errors="replace")


def revealed(text: str) -> str:
    return _INVISIBLE.sub(lambda found: f"⟨U+{ord(found[0]):04X}⟩", text)


def compared_with(new: str, old: str | None) -> Markup:
    """Word by word, or for long texts line by line."""
    if old is None:
        return escape(revealed(new))
    return Markup().join(_differences(revealed(old), revealed(new)))


def _differences(old: str, new: str) -> Iterator[Markup]:
    for split in (_WORDS.findall, lambda text: text.splitlines(True), lambda text: [text]):
        before, after = split(old), split(new)
        if max(len(before), len(after)) <= MOST_PIECES:
            break
    for change, start, end, new_start, new_end in SequenceMatcher(a=before, b=after).get_opcodes():
        if change in ("replace", "delete"):
            yield Markup("<del>{}</del>").format("".join(before[start:end]))
        if change != "delete":
            shape = Markup("{}" if change == "equal" else "<ins>{}</ins>")
            yield shape.format("".join(after[new_start:new_end]))


def highlighted(excerpt: str) -> Markup:
    """Only for an excerpt of a text that has no such tags of its own."""
    shown = escape(excerpt)
    for tag in ("<mark>", "</mark>"):
        shown = shown.replace(escape(tag), Markup(tag))
    return shown


def moment(at_ms: int) -> str:
    at = datetime.fromtimestamp(at_ms / 1000, UTC)
    return f"{at.day} {at:%b %Y, %H:%M} UTC"


def in_plain_words(error: GreenroomError) -> str:
    if error.code == "csrf_failed":
        return "This form is out of date, or came from another site. Reload it and try again."
    return error.message[0].upper() + error.message[1:]


_TEMPLATES = Environment(
    loader=PackageLoader(__package__),
    autoescape=True,
    undefined=StrictUndefined,
    trim_blocks=True,
    lstrip_blocks=True,
    auto_reload=False,
)
_TEMPLATES.filters |= {
    "revealed": revealed,
    "compared_with": compared_with,
    "highlighted": highlighted,
    "moment": moment,
    "fingerprints": fingerprints,
    "in_plain_words": in_plain_words,
    "grouped": "{:,}".format,
}
