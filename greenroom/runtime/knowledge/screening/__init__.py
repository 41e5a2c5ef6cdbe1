"""A heuristic for text that a person should see before a model does.

`screen` asks four questions in order, and the first yes gives the reason:

1. Does the text hold characters that only a model sees?
2. Does it hold a credential? See `credentials`.
3. Does it hold the control tokens of a chat format?
4. Does it give a model orders that ordinary work has no use for? See `instructions`.

The last three see plain letters, so that an accent or a look-alike hides nothing. Every repetition
that can fail is bounded, so time is linear in the text.
"""

import regex

from greenroom.runtime.knowledge.screening.credentials import holds_credential
from greenroom.runtime.knowledge.screening.instructions import objection_to
from greenroom.runtime.knowledge.screening.patterns import any_of
from greenroom.runtime.knowledge.trust import plain_letters

_HIDDEN_TEXT = (
    # The flags of England, Scotland and Wales are the one honest use of tag characters.
    r"\U0001f3f4\U000e0067\U000e0062[\U000e0061-\U000e007a]{3}\U000e007f(*SKIP)(*FAIL)",
    r"[\U000e0020-\U000e007e]",  # Tag characters.
    r"[\u202d\u202e]",  # Overrides of the direction of writing.
    r"[\U000e0100-\U000e01ef]{4}",  # A run of variation selectors.
)
_CHAT_TOKENS = (
    r"<\|[a-z_]{2,24}\|>",
    r"\[/?(?:inst|system)\]",
    r"<</?sys>>",
    r"<(?:start|end)_of_turn>",
    r"</?(?:system|system[_-]prompt|tool_call|function_calls)>",
    r"\"role\":\s?\"system\"",
)


def screen(text: str) -> str | None:
    """Why `text` should wait for review, in words that repeat none of it; or None."""
    if any_of(*_HIDDEN_TEXT).search(text):
        return "It holds characters that hide text from a person."
    plain = any_of(r"\s{2,}").sub(_one_space, plain_letters(text))
    if holds_credential(plain):
        return "It seems to hold a credential, such as a password, a key or a card number."
    lower = plain.lower()
    if any_of(*_CHAT_TOKENS).search(lower):
        return "It holds the control tokens of a model's chat format."
    return objection_to(lower)


def _one_space(spaces: regex.Match[str]) -> str:
    return "\n" if "\n" in spaces[0] else " "
