"""The patterns of JSON Schemas: ECMA-262's, translated for an engine that can time out."""

from collections.abc import Mapping
from functools import lru_cache

import regex

# Counted with repeats written out, as the compiler does while it holds the GIL.
MAX_PATTERN_SIZE = 10_000

_TOKEN = regex.compile(
    r"""
      \\ (?: [pP]\{[\w=\ ]+\} | [pPc][A-Za-z] | k<\w+> | [0-9]{1,3}
           | u\{\p{AHex}+\} | u\p{AHex}{4} | U\p{AHex}{8} | x\p{AHex}{2} | . )
    | (?P<set> \[ (?: \\. | [^\\\]] )*+ \] )
    | (?P<open> \( (?: \?i?: | \?<?[=!] | \?P?<\w+> | (?![?*]) ) | \((?=\?i\)) \?i )
    | (?P<close> \) )
    | (?P<repeat> \+ | \{ (?=,?[0-9]) (?P<least>[0-9]*) (?:,[0-9]*)? \} )
    | .
    """,
    regex.VERBOSE | regex.DOTALL,
)
_SET_TOKEN = regex.compile(r"\\u\{[0-9A-Fa-f]+\}|\\c[A-Za-z]|\\.|\[", regex.DOTALL)

# To search for a run of plain text the engine first builds a table, in cubic time and heedless of
# any timeout: 4 s for 2,000 letters. This always matches, and keeps the runs short.
_SEAM = "(?!(?!))"
_TOKENS_PER_SEAM = 64

_DIGIT = r"\p{posix_digit}"
_IN_SET = {
    "[": r"\[",
    r"\d": _DIGIT,
    r"\D": r"\P{posix_digit}",
    # With a property at each end, a neighbouring hyphen cannot form a range.
    r"\w": rf"{_DIGIT}A-Za-z_{_DIGIT}",
    r"\W": r"\P{ascii}\x00-/:-@\[-\^`{-\x7f\P{ascii}",
}
_OUTSIDE_SET = {
    "$": r"\Z",
    ".": r"[^\n\r\u2028\u2029]",
    "{": r"\{",
    "[]": "(?!)",
    "[^]": "(?s:.)",
    **{rf"\{letter}": rf"(?a:\{letter})" for letter in "dDwWbB"},
}


@lru_cache(maxsize=256)
def compile_pattern(pattern: str) -> regex.Pattern[str]:
    """Compile an ECMA-262 pattern: `$` is the very end, and `\\d` and `\\w` are ASCII.

    Extensions such as verbose mode and recursion are refused, since they would hide the size.
    """
    parts = []
    sizes = [0]  # Of the whole so far, then of each group still open.
    last = 0  # The size of what a repeat here would repeat.
    run = 0  # Tokens since the last seam.
    for token in _TOKEN.finditer(pattern):
        text = token[0]
        if text in ("(", "[") and not token["open"]:
            raise ValueError(f"unsupported or unfinished {text} at position {token.start()}")
        if token["open"]:
            sizes.append(0)
            last = 0
        elif token["close"] and len(sizes) > 1:
            last = sizes.pop() + 1
        elif token["repeat"]:
            last *= int(token["least"] or 1)
        else:
            last = len(text) if token["set"] else 1
        sizes[-1] += last
        if token.end() > MAX_PATTERN_SIZE or sizes[-1] > MAX_PATTERN_SIZE:
            raise ValueError(f"with its repeats written out it is over {MAX_PATTERN_SIZE:,} long")
        run += 1
        if run > _TOKENS_PER_SEAM and not token["repeat"] and text not in "*?)":
            parts.append(_SEAM)
            run = 0
        if token["set"] and text not in _OUTSIDE_SET:
            parts.append("[" + _SET_TOKEN.sub(lambda m: _translate(m[0], _IN_SET), text[1:]))
        else:
            parts.append(_translate(text, _OUTSIDE_SET))
    try:
        return regex.compile("".join(parts), regex.VERSION0, cache_pattern=False)
    except regex.error as error:
        raise ValueError(str(error).partition(" at position")[0]) from error


def _translate(token: str, table: Mapping[str, str]) -> str:
    if token.startswith(r"\u{"):
        return rf"\U{token[3:-1]:0>8}"
    if token.startswith(r"\k<"):
        return f"(?P={token[3:-1]})"
    if token.startswith(r"\c") and len(token) == 3:
        return rf"\x{ord(token[2]) % 32:02x}"
    return table.get(token, token)
