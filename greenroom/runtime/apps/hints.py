"""Guessing what a function will read, so that a wave can load it before the function runs.

A checkout read the cart "c7", and "c7" was its argument `cart`. It then read the stock of "MUG",
and "MUG" was the `sku` of a line in that cart. The next checkout will probably do the same with its
own arguments. A wrong guess costs a load that nobody uses, so the guessing can be simple.
"""

from collections.abc import Iterator, Sequence
from itertools import islice, product
from typing import Any, NamedTuple

from greenroom.runtime.apps.reads import Get, LastNumber, Log, could_be_stored, read_question
from greenroom.runtime.documents import JsonObject, decode
from greenroom.runtime.engine.transaction import Transaction
from greenroom.runtime.fields import key_problem
from greenroom.runtime.keys import Key
from greenroom.runtime.records import SHARED, CounterKey, RecordKey
from greenroom.runtime.transactions.plans import Hint

MOST_HINTS = 12  # Of one function.
_MOST_KEYS = 1024  # That one hint gives.
_MOST_VALUES = 256  # That are looked at to explain a key.

# Sources beside the datastores, under names that no datastore can have.
ARGUMENTS, PERSON = "(arguments)", "(person)"

# A source, and the names that lead into it. None stands for each item of a list.
Path = tuple[str | None, ...]


def learnt(log: Log, given: JsonObject, earlier: Sequence[Hint]) -> tuple[Hint, ...]:
    """The hints that would have foreseen a run's reads, and then as many earlier ones as fit."""
    values = [each for source, value in given.items() for each in _values_in(value, (source,))]
    hints = []
    for asked, answer in log[:MOST_HINTS]:
        question = read_question(asked)
        if isinstance(question, LastNumber):
            hints.append(Hint(question.datastore, _explained(question.counter, values), True))
        elif isinstance(question, Get) and question.keys and could_be_stored(question.keys[0]):
            hints.append(Hint(question.datastore, _explained(question.keys[0], values), False))
            for data in decode(answer)[:1] if answer else ():
                values += _values_in(data, (question.datastore,))
    return tuple(dict.fromkeys([*hints, *earlier]))[:MOST_HINTS]


def keys_in(log: Log) -> Iterator[Key]:
    """The records and counters that a run was given. Its next execution will ask for them too."""
    for question in (read_question(asked) for asked, answer in log if answer):
        if isinstance(question, LastNumber):
            yield CounterKey(question.datastore, question.counter)
        elif isinstance(question, Get):
            keys = filter(could_be_stored, question.keys)
            yield from (RecordKey(question.datastore, SHARED, key) for key in keys)


class _Value(NamedTuple):
    text: str
    path: Path


def _values_in(document: Any, source: Path) -> list[_Value]:
    found, waiting = [], [(document, source)]
    for value, path in islice(waiting, _MOST_VALUES):
        if type(value) in (str, int) and value != "":
            found.append(_Value(str(value), path))
        elif type(value) is dict:
            waiting += [(value[name], (*path, name)) for name in islice(value, _MOST_VALUES)]
        elif type(value) is list:
            waiting += [(item, (*path, None)) for item in value[:8]]
    return found


def _explained(key: str, values: Sequence[_Value]) -> tuple[str | Path, ...]:
    """The key as values with text around them. The longest value is the least likely by chance."""
    best = max(
        (each for each in values if each.text in key), key=lambda v: len(v.text), default=None
    )
    if best is None:
        return (key,) if key else ()
    before, _, after = key.partition(best.text)
    others = [each for each in values if each.path != best.path]
    return (*_explained(before, others), best.path, *_explained(after, others))


class Prefetch:
    """Follows a function's hints for one call, over as many loads as they take."""

    def __init__(self, hints: Sequence[Hint], given: JsonObject) -> None:
        self._left = hints
        self._sources = {source: [value] for source, value in given.items()}
        self._unparsed: dict[str, list[Key]] = {}

    def is_done(self, tx: Transaction) -> bool:
        """If not, the transaction lists what is missing."""
        left: list[Hint] = []
        for hint in self._left:
            is_ready = not left or not any(each.datastore in hint.sources for each in left)
            if is_ready and tx.fetch(keys := self._keys(hint, tx)):
                if not hint.is_counter:
                    self._unparsed.setdefault(hint.datastore, []).extend(keys)
            else:
                left.append(hint)
        self._left = left
        return not left

    def _keys(self, hint: Hint, tx: Transaction) -> list[Key]:
        choices = [
            [part] if isinstance(part, str) else self._texts(part, tx) for part in hint.parts
        ]
        names = [name for name in _joined(choices) if not key_problem(name, tx.limits)]
        if hint.is_counter:
            return [CounterKey(hint.datastore, name) for name in names]
        return [RecordKey(hint.datastore, SHARED, name) for name in names]

    def _texts(self, path: Path, tx: Transaction) -> list[str]:
        source = path[0] or ""
        found = self._sources.setdefault(source, [])
        for key in self._unparsed.pop(source, ()):
            if (record := tx.peek(key)) and tx.may_parse(record):
                found.append(decode(record.data))
        for step in path[1:]:
            if step is None:
                found = [item for each in found if type(each) is list for item in each]
            else:
                found = [each.get(step) for each in found if type(each) is dict]
        return [str(each) for each in found[:_MOST_KEYS] if type(each) in (str, int)]


def _joined(choices: list[list[str]]) -> Iterator[str]:
    """Lists of one length are taken to go together, as the sku and the size of each line do."""
    if len(choices) == 1:
        return iter(choices[0])
    lengths = {len(each) for each in choices} - {1}
    if len(lengths) != 1:
        return map("".join, islice(product(*choices), _MOST_KEYS))
    (length,) = lengths
    return map(
        "".join, zip(*(each * (length if len(each) == 1 else 1) for each in choices), strict=True)
    )
