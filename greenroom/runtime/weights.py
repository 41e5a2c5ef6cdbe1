"""How much work a document is, found in a time that does not grow with it.

The unit is one JSON value: a megabyte can be one text or half a million numbers, and the second
takes a hundred times as long to check.
"""

LIGHT = 512  # Checking this much takes about as long as a visit to a thread.
HEAVY = 8192  # Some milliseconds. Counting stops past it.

CHARACTERS_PER_VALUE = 64


def weight_of(value: object) -> int:
    """Of a document as Python has it, which has not been checked, and may even hold itself."""
    weight, values = 0, [value]
    for each in values:
        if isinstance(each, str):
            weight += len(each) // CHARACTERS_PER_VALUE
        elif isinstance(each, (dict, list, tuple)):
            if (weight := weight + len(each)) > HEAVY:
                break
            values += each.values() if isinstance(each, dict) else each
    return weight


def weight_of_json(text: bytes | bytearray) -> int:
    """Commas and brackets inside strings count too, so prose weighs a little more than it is."""
    weight = len(text) // CHARACTERS_PER_VALUE
    return weight if weight > HEAVY else weight + sum(map(text.count, b",[{"))
