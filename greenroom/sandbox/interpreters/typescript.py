"""Takes the types out of TypeScript, and finds the way back to the user's lines."""

import bisect
import re
from collections import defaultdict

from greenroom.sandbox.interpreters.guest import Guest

SUFFIXES = (".ts", ".mts")

_STRIP_TYPES = 1 | 256  # The source is TypeScript, and is to lose its types.
_CHANGED, _UNCHANGED = 0, 1
_WORD = re.compile(r"[\w$]+")
_NARROWINGS = 8


class NotTypeScript(ValueError):
    pass


class Stripper(Guest):
    """quickjs-rs's transformer. It parses users' text, so it too runs in the sandbox."""

    def strip(self, path: str, text: str) -> str:
        request = (*self._put(path.encode()), *self._put(text.encode()), _STRIP_TYPES)
        status = self._work("qjst_transform", *request)
        if status == _UNCHANGED:
            return text
        part = "result" if status == _CHANGED else "error"
        reply = self._read_reply(self._call(f"qjst_{part}_ptr"), self._call(f"qjst_{part}_len"))
        if status != _CHANGED:
            raise NotTypeScript(reply.decode(errors="replace"))
        return reply.decode(errors="replace")

    def _allocate(self, size: int) -> int:
        return self._call("qjst_alloc", size)


class LineMap:
    """The transformer prints the code anew and gives no source map, so this aligns the words.

    A word that is as frequent in one text as in the other is taken to be the same word each time.
    The nearest such words on both sides narrow the search, until the one that is sought is one.
    """

    def __init__(self, original: str, script: str) -> None:
        self._original, self._original_places = _words(original)
        self._script, self._script_places = _words(script)

    def original_line(self, line: int, column: int) -> int:
        if not (self._original and self._script):
            return line
        index = bisect.bisect_left(self._script_places, (line, column))
        if index == len(self._script) or (index and self._script_places[index][0] > line):
            index -= 1
        return self._original_places[self._counterpart(index)][0]

    def _counterpart(self, index: int) -> int:
        here, there = range(len(self._script)), range(len(self._original))
        for _ in range(_NARROWINGS):
            pairs = self._pairs(here, there)
            if index in pairs:
                return pairs[index]
            before = max((at for at in pairs if at < index), default=None)
            after = min((at for at in pairs if at > index), default=None)
            if before is not None:
                here, there = range(before + 1, here.stop), range(pairs[before] + 1, there.stop)
            if after is not None:
                here, there = range(here.start, after), range(there.start, pairs[after])
        same = (at for at in there if self._original[at] == self._script[index])
        return next(same, max(there.start - 1, 0))

    def _pairs(self, here: range, there: range) -> dict[int, int]:
        ours, theirs = _occurrences(self._script, here), _occurrences(self._original, there)
        return {
            at: other
            for word, places in ours.items()
            if len(places) == len(theirs[word])
            for at, other in zip(places, theirs[word], strict=True)
        }


def _words(text: str) -> tuple[list[str], list[tuple[int, int]]]:
    """Each with its line and the column of its end."""
    found = [
        (number, word)
        for number, line in enumerate(text.split("\n"), 1)
        for word in _WORD.finditer(line)
    ]
    return [word[0] for _, word in found], [(number, word.end()) for number, word in found]


def _occurrences(words: list[str], within: range) -> defaultdict[str, list[int]]:
    places = defaultdict(list)
    for at in within:
        places[words[at]].append(at)
    return places
