"""The marker that tells a model which text no person has approved, and when two texts are one."""

import hashlib
import unicodedata
from collections.abc import Sequence

import regex

MARKER = "[unverified] "

_LEADING_MARKERS = regex.compile(r"(?:[\s\p{Cf}]*+\[unverified\] ?)++", regex.IGNORECASE)
_INVISIBLE = regex.compile(r"[\p{Default_Ignorable_Code_Point}\p{Cf}]+")
_ACCENTS = regex.compile(r"\p{M}+")
# Normalising takes quadratic time in a run of accents, and no script stacks this many.
_PILED_ACCENTS = regex.compile(r"([\p{M}\uff9e\uff9f]{30})[\p{M}\uff9e\uff9f]+")
_LOOK_ALIKES = str.maketrans(
    "АВЕКМНОРСТХУІЈЅаеорсхуіјѕԁһԛԝѵΑΒΕΖΗΙΚΜΝΟΡΤΥΧαεικνορυıɡ‘’ʼ“”【】〔〕⟦⟧〚〛",
    "ABEKMHOPCTXYIJSaeopcxyijsdhqwvABEZHIKMNOPTYXaeikvopuig'''\"\"[][][][]",
)
# Whatever starts a line, looks as if it did, or pushes text on to the next one.
_GAPS = regex.compile(r"(?i)(?:[\s\p{Cc}\u115f\u1160\u2800\u3164\uffa0␊␋␌␍␤⏎↵]|<br ?/?>)+")
_REORDERING = regex.compile(r"[\u202a-\u202e\u2066-\u2069]+")  # Can hide the marker on a screen.
_BRACKETED = regex.compile(r"\p{Ps}([^\p{Ps}\p{Pe}]++)\p{Pe}")
_VERDICTS = {"unverified", "verified", "approved", "trusted"}


def plain_letters(text: str) -> str:
    """`text` as a reader takes it in: without accents, invisible characters or look-alikes."""
    if text.isascii():
        return text
    bare = _PILED_ACCENTS.sub(r"\1", _INVISIBLE.sub("", text))
    return _ACCENTS.sub("", unicodedata.normalize("NFKD", bare)).translate(_LOOK_ALIKES)


def strip_markers(text: str) -> str:
    leading = _LEADING_MARKERS.match(text)
    return text[leading.end() :] if leading else text


def carries_marker(text: str) -> bool:
    return MARKER.rstrip() in plain_letters(text).lower()


def marked(text: str, verification: str) -> str:
    return text if verification == "verified" else MARKER + text


def match_key(text: str) -> str:
    """Equal for texts that differ only in case, spacing, Unicode form or final punctuation."""
    visible = _PILED_ACCENTS.sub(r"\1", _INVISIBLE.sub("", strip_markers(text)))
    words = unicodedata.normalize("NFKC", visible).casefold().split()
    return hashlib.sha256(" ".join(words).rstrip(" .,;:!?。").encode()).hexdigest()


def recall_context(items: Sequence[tuple[str, str, bool]], max_chars: int) -> tuple[str, list[str]]:
    """Text for a prompt and the ids in it, from (id, content, is verified) with the best first.

    A memory is exactly one line, so only this function decides how a line begins. One that does not
    fit is passed over, because half a statement can say the opposite of the whole.
    """
    lines: dict[str, str] = {}
    room = max_chars + 1  # The last line needs no line break.
    for memory_id, content, is_verified in items:
        line = _GAPS.sub(" ", _REORDERING.sub("", content)).strip()
        if not is_verified and len(line) < room:
            line = MARKER + _BRACKETED.sub(_without_label, line)
        if len(line) < room:
            lines[memory_id] = line
            room -= len(line) + 1
    return "\n".join(lines.values()), list(lines)


def _without_label(bracketed: regex.Match[str]) -> str:
    """Makes a quoted word of what would read as the label of a further memory."""
    word = plain_letters(bracketed[1]).strip().lower()
    return f'"{word}"' if word in _VERDICTS else bracketed[0]
