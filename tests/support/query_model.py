"""What queries should give, worked out from a plain list, and random records and queries.

None of this uses the product's code. Its texts keep to letters on which all Unicode tables agree.
"""

import re
import unicodedata
from fractions import Fraction
from functools import cmp_to_key

ABSENT = object()
UNCLEAR = object()
NUMERALS = ["2", "2.00", "-2.5", "0.10", "1.6E+1", "300"]
LONG = "the same beginning, " * 20
NUMBERS = [0, 1, 2, 2.0, -1, -2.5, 0.1, 0.2, 3, 1e-300, -1e-300, 2**53, 2**53 + 1, 2**63 - 1]
NUMBERS += [2**63 - 2, -(2**63), -(2**63) + 1, 2**64 - 1, 16, 17, 255, 256, -16, -17]
TEXTS = [
    "",
    "02",
    "2nd",
    "-",
    "a",
    "ab",
    "a b",
    "B",
    "é",
    "e\u0301",
    "\uffff",
    "😀",
    "😀a",
    "\U0010ffff",
]
TEXTS += ["a\x01", "a\x02", "a\x03b", LONG, LONG + "a", LONG + "b", LONG[:64], LONG[:65], "𝒳" * 700]
WORDS = ["Mug", "mugs", "MÜG", "café", "Cafe\u0301s", "tea-pot", "Straße", "чай", "𐐀𐐁", "2027"]
WORDS += ["x" * 70 + "a", "x" * 70 + "b"]
SOUGHT = ["mu", "MUG", "mugs", "cafe", "CAFÉS", "pot", "strasse", "ЧА", "𐐨", "20", "ug", "x" * 70]
SOUGHT += ["x" * 70 + "b"]
PLAIN = [*NUMBERS, *TEXTS, True, False]
KEYS = [*(f"k{n}" for n in range(30)), "K", "é", "😀", "\uffff", "k1/a", "😀" * 256]
FIELDS = ["a", "b", "c.d", "$key"]
INDEXES = [
    {"fields": ["a"]},
    {"fields": ["a", "b"]},
    {"fields": ["b", "c.d", "a", "$key"]},
    {"fields": ["c.d"]},
    {"fields": ["kind"]},
    {"fields": ["kind", "b"]},
    {"words": "title"},
]


class Fails(Exception):
    """The query has no answer. Its argument is the set of the query's fields that are at fault."""


def random_data(random):
    def value():
        if random.random() < 0.025:
            return random.choice([*NUMERALS, *NUMERALS, NUMERALS[:2]])
        odd = [None, [], {}, {"d": 1}, random.sample(PLAIN, 3)]
        return random.choice(random.choice([PLAIN, PLAIN, PLAIN[:5], odd]))

    title = " ".join(random.sample(WORDS, 3))
    title = random.choice([title, title, title, [*title.split(), 7], 7])
    data = {"a": value(), "b": value(), "c": {"d": value()}, "title": title}
    data["kind"] = random.choice("xyz")
    data["n"] = random.choice([*NUMBERS, None])
    data["price"] = random.choice([*NUMBERS[:9], *NUMERALS, None])
    return {name: each for name, each in data.items() if random.random() < 0.9}


def random_query(random):
    def operand(field, kinds=PLAIN):
        if kinds is not TEXTS and random.random() < 0.05:
            kinds = NUMERALS
        return random.choice(KEYS if field == "$key" and random.random() < 0.9 else kinds)

    def conditions(field):
        made = {}
        tests = ["eq", "in", "in", "ne", "exists", "has", "gt", "gte", "lt", "lte", "prefix"]
        for test in random.sample(tests, random.choice([1, 1, 1, 2])):
            if test == "in":
                made[test] = [operand(field) for _ in range(random.choice([0, 3, 20, 20]))]
            elif test == "exists":
                made[test] = random.random() < 0.7
            elif test == "prefix":
                made[test] = operand(field, TEXTS)[: random.choice([0, 1, 64, 70, 999])]
            else:
                made[test] = operand(field, random.choice([PLAIN, PLAIN[:5]]))
        if random.random() < 0.1:
            made |= {random.choice([*made]): None, "optional": random.random() < 0.7}
        return made

    where = {f: conditions(f) for f in random.sample(FIELDS, random.choice([0, 1, 1, 1, 2]))}
    if random.random() < 0.3:
        where["kind"] = random.choice([{"eq": "x"}, {"in": ["x", "z"]}])
    if random.random() < 0.2:
        where["title"] = {"words": " ".join(random.sample(SOUGHT, random.randint(1, 2)))}
    query = {"where": where, "limit": random.choice([0, 1, 2, 5, 5, 200])}
    query["order"] = random.choice(["", "-"]) + random.choice([*FIELDS, *where, "kind"])
    if random.random() < 0.3:
        query |= {"count": True, "sum": random.sample(["n", "price"], random.randint(1, 2))}
        query["sum"] += random.sample(FIELDS, random.random() < 0.2)
    return query


def expected(records, query, is_past_cursor=lambda key: True):
    """The keys on a page, whether more follow, and the totals. `records` has the data by key."""
    order, limit = query["order"], query["limit"]
    verdicts = {key: _verdict(key, data, query["where"]) for key, data in records.items()}
    possible = in_order({key: records[key] for key in records if verdicts[key]}, order)
    matches = [key for key in possible if verdicts[key] is True]
    ahead = [key for key in possible if is_past_cursor(key)] if limit else []
    clear = [key for key in ahead if verdicts[key] is True]
    page, more = clear[:limit], clear[limit:]

    faults, totals = set(), {}
    deciding = possible if query.get("count") else ahead[: ahead.index(more[0])] if more else ahead
    if any(verdicts[key] is UNCLEAR for key in deciding):
        faults.add("where")
    if (field := order.lstrip("-")) != "$key":
        has_numbers = any(_kind(_at(field, key, records[key])) == 2 for key in page)
        rivals = possible if has_numbers and field == order else page
        if any(_is_numeral(_at(field, key, records[key])) for key in rivals):
            faults |= {"order", "where"} if UNCLEAR in verdicts.values() else {"order"}
    if query.get("count"):
        sums = {f: _sum([_at(f, key, records[key]) for key in matches]) for f in query["sum"]}
        totals = {"count": len(matches), "sums": sums}
        if None in sums.values():
            faults.add("sum")
    if faults:
        raise Fails(faults)
    return page, bool(more), totals


def in_order(records, order):
    def compare(one, other):
        a, b = (_at(order.lstrip("-"), key, records[key]) for key in (one, other))
        if _kind(a) != _kind(b):
            return _kind(a) - _kind(b)
        if _kind(a) and a != b:
            return -1 if a < b else 1
        return -1 if one < other else 1

    return sorted(records, key=cmp_to_key(compare), reverse=order.startswith("-"))


def _verdict(key, data, where):
    verdicts = [
        UNCLEAR
        if field != "$key" and _is_unclear(test, value, operand)
        else _holds(test, value, operand)
        for field, conditions in where.items()
        for value in [_at(field, key, data)]
        for test, operand in conditions.items()
        if test != "optional" and not (operand is None and conditions.get("optional"))
    ]
    return all(verdicts) and (UNCLEAR if UNCLEAR in verdicts else True)


def _is_numeral(value):
    return isinstance(value, str) and value in NUMERALS


def _is_unclear(test, value, operand):
    if test in ("gt", "gte", "lt", "lte"):
        sides = [value, operand]
        return any(map(_is_numeral, sides)) and all(_is_numeral(s) or _kind(s) == 2 for s in sides)
    if test not in ("eq", "in", "ne", "has"):
        return False

    def as_number(each):
        return float(each) if _is_numeral(each) else each

    converted = [*map(as_number, value)] if isinstance(value, list) else as_number(value)
    test = "eq" if test == "ne" else test
    return _holds(test, converted, operand) and not _holds(test, value, operand)


def _sum(values):
    values = [value for value in values if value is not None and value is not ABSENT]
    if not all(_kind(value) == 2 or _is_numeral(value) for value in values):
        return None
    exact = sum(Fraction(str(value)) for value in values)
    given = round(exact) if exact % 1 == 0 or abs(exact) >= 2**53 else float(exact)
    return None if any(map(_is_numeral, values)) and Fraction(str(given)) != exact else given


def _at(field, key, data):
    for name in field.split("."):
        data = data.get(name, ABSENT) if isinstance(data, dict) else ABSENT
    return key if field == "$key" else data


def _kind(value):
    return {bool: 1, int: 2, float: 2, str: 3}.get(type(value), 0)


def _same(value, operand):
    return _kind(value) == _kind(operand) and value == operand


def _words(text):
    plain = "".join(c for c in unicodedata.normalize("NFKD", text) if not unicodedata.combining(c))
    return re.findall(r"[^\W_]+", plain.casefold())


def _holds(test, value, operand):
    if operand is None:
        return False
    match test:
        case "eq" | "ne":
            return _same(value, operand) == (test == "eq")
        case "in":
            return any(_same(value, each) for each in operand)
        case "exists":
            return (value is not None and value is not ABSENT) == operand
        case "has":
            return isinstance(value, list) and any(_same(each, operand) for each in value)
        case "prefix":
            return isinstance(value, str) and value[: len(operand)] == operand
        case "words":
            texts = value if isinstance(value, list) else [value]
            words = [word for text in texts if isinstance(text, str) for word in _words(text)]
            return all(any(word.startswith(each) for word in words) for each in _words(operand))
    if _kind(value) != _kind(operand):
        return False
    return test.endswith("e") if value == operand else (value > operand) == test.startswith("g")
