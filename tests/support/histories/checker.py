"""Is there an order of the transactions, one at a time, that explains a history?

The order must respect real time, give each caller the answer that it got, and end in what the
database holds. That is strict serializability. Everything stored is a list that only grows, so the
final lists say which transactions of unknown outcome took effect, and a state is just a length for
each list. The search is Wing and Gong's, with the states already tried kept in a set.
"""

import math
from dataclasses import dataclass

UNKNOWN, REFUSED = "unknown", "refused"  # In place of an answer. `REFUSED` wrote nothing.


class Violation(AssertionError):
    pass


@dataclass
class Event:
    transaction: object  # Its `apply(read)` gives an answer, and the entries that it appends.
    began: float
    ended: float = math.inf
    answer: object = UNKNOWN


def check(events, final):
    """`final` has each place's entries, and each entry begins with its transaction's id."""
    stored = {entry[0] for entries in final.values() for entry in entries}
    for event in events:
        if event.answer == REFUSED and event.transaction.id in stored:
            raise Violation(f"Refused as having written nothing, and yet stored: {event}")
    happened = [
        event
        for event in sorted(events, key=lambda event: event.began)
        if event.answer not in (UNKNOWN, REFUSED) or event.transaction.id in stored
    ]
    lengths = _search(happened, final)
    for place, entries in final.items():
        if unexplained := entries[lengths.get(place, 0) :]:
            raise Violation(f"No transaction explains {unexplained} in {place}")


def _search(events, final):
    stack, tried, shortest = [(tuple(range(len(events))), {})], set(), None
    while stack:
        left, lengths = stack.pop()
        if not left:
            return lengths
        if shortest is None or len(left) < len(shortest):
            shortest = left
        steps = [
            (index, after)
            for index in _may_be_next(left, events)
            if (after := _after(events[index], lengths, final)) is not None
        ]
        # One that only reads, and fits here, spoils nothing by going first.
        for index, after in [step for step in steps if step[1] == lengths][:1] or steps:
            rest = tuple(other for other in left if other != index)
            if rest not in tried:
                tried.add(rest)
                stack.append((rest, after))
    stuck = "\n".join(str(events[index]) for index in _may_be_next(shortest, events))
    raise Violation(f"No serial order gets past these:\n{stuck}")


def _may_be_next(left, events):
    first_end = math.inf
    for index in left:
        if events[index].began > first_end:
            return
        first_end = min(first_end, events[index].ended)
        yield index


def _after(event, lengths, final):
    """The state after this event, or None if it cannot have happened in this one."""
    answer, appended = event.transaction.apply(lambda at: final[at][: lengths.get(at, 0)])
    if not (appended if event.answer == UNKNOWN else event.answer == answer):
        return None
    after = dict(lengths)
    for place, entry in appended.items():
        length = after.get(place, 0)
        if final[place][length : length + 1] != [entry]:
            return None
        after[place] = length + 1
    return after
