"""Users' text for a person to judge: with nothing invisible, and compared with an earlier one."""

from collections.abc import Iterator
from difflib import SequenceMatcher

import regex
from markupsafe import Markup, escape

MOST_PIECES = 3000  # Comparing takes quadratic time at worst.
CONTEXT_LINES, CONTEXT_CHARS = 3, 240  # What stays in sight on each side of a fold.

# Characters that a model reads and a person does not see. Joiners shape emoji and some scripts.
INVISIBLE = regex.compile(r"(?V1)[[\p{Cf}\p{Cc}\U000E0100-\U000E01EF]--[\u200c\u200d\n\r\t]]")
_WORDS = regex.compile(r"\s+|\w+|[^\w\s]")
_FOLD = Markup('{}<details class="fold"><summary>Unchanged text</summary>{}</details>{}')


def revealed(text: str) -> str:
    return INVISIBLE.sub(lambda found: f"⟨U+{ord(found[0]):04X}⟩", text)


def compared_with(new: str, old: str | None) -> Markup:
    """Only unchanged text is ever folded, so all that is new is in sight."""
    if old is None:
        return escape(revealed(new))
    before, after = (revealed(t).replace("\r\n", "\n").splitlines(True) for t in (old, new))
    # Setting aside the lines that both begin and end with lets a long text be compared by word.
    start = _shared(before, after)
    end = _shared(before[start:][::-1], after[start:][::-1])
    middles = ("".join(lines[start : len(lines) - end]) for lines in (before, after))
    head, tail = "".join(after[:start]), "".join(after[len(after) - end :])
    return Markup().join([_folded(head), *_differences(*middles), _folded(tail)])


def _shared(before: list[str], after: list[str]) -> int:
    """How many lines both begin with."""
    most = min(len(before), len(after))
    return next((index for index in range(most) if before[index] != after[index]), most)


def _differences(old: str, new: str) -> Iterator[Markup]:
    """Word by word, or for long texts line by line."""
    for split in (_WORDS.findall, lambda text: text.splitlines(True), lambda text: [text]):
        before, after = split(old), split(new)
        if max(len(before), len(after)) <= MOST_PIECES:
            break
    for change, start, end, new_start, new_end in SequenceMatcher(a=before, b=after).get_opcodes():
        removed, added = "".join(before[start:end]), "".join(after[new_start:new_end])
        if change == "equal":
            yield _folded(added)
        if change in ("replace", "delete"):
            yield Markup("<del>{}</del>").format(removed)
        if change in ("replace", "insert"):
            yield Markup("<ins>{}</ins>").format(added)


def _folded(text: str) -> Markup:
    lines = text.splitlines(True)
    head = "".join(lines[:CONTEXT_LINES])[:CONTEXT_CHARS]
    tail = "".join(lines[-CONTEXT_LINES:])[-CONTEXT_CHARS:]
    hidden = text[len(head) : len(text) - len(tail)]
    if len(hidden) < CONTEXT_CHARS and hidden.count("\n") < CONTEXT_LINES:
        return escape(text)
    return _FOLD.format(head, hidden, tail)
