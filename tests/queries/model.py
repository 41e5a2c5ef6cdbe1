"""What queries should give, worked out from a plain list, and random records and queries.

None of this uses the product's code. Its texts keep to letters on which all Unicode tables agree.
"""

import re
import unicodedata
from fractions import Fraction
from functools import cmp_to_key

ABSENT = object()
LONG = "the same beginning, " * 20
NUMBERS = [0, 1, 2, 2.0, -1, -2.5, 0.1, 0.2, 3, 1e-300, -1e-300, 2**53, 2**53 + 1, 2**63 - 1]
NUMBERS += [2**63 - 2, -(2**63), -(2**63) + 1, 2**64 - 1, 16, 17, 255, 256, -16, -17]
TEXTS = ["", "2", "a", "ab", "a b", "B", "é", "e\u0301", "\uffff", "😀", "😀a", "\U0010ffff"]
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


def random_data(random):
    def value():
        odd = [None, [], {}, {"d": 1}, random.sample(PLAIN, 3)]
        return random.choice(random.choice([PLAIN, PLAIN, PLAIN[:5], odd]))

    title = " ".join(random.sample(WORDS, 3))
    title = random.choice([title, title, title, [*title.split(), 7], 7])
    data = {"a": value(), "b": value(), "c": {"d": value()}, "title": title}
    data["kind"] = random.choice("xyz")
    return {name: each for name, each in data.items() if random.random() < 0.9}


def random_query(random):
    def operand(field, kinds=PLAIN):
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
        query |= {"count": True, "sum": random.sample(FIELDS, random.randint(1, 2))}
    return query


def expected(records, query):
    """The keys of all matches in order, and the totals. `records` has the data by key."""
    where, order = query.get("where", {}), query.get("order", "$key")
    keys = [
        key
        for key in records
        if all(
            _holds(test, _at(field, key, records[key]), operand)
            for field, conditions in where.items()
            for test, operand in conditions.items()
            if test != "optional" and not (operand is None and conditions.get("optional"))
        )
    ]

    def compare(one, other):
        a, b = (_at(order.lstrip("-"), key, records[key]) for key in (one, other))
        if _kind(a) != _kind(b):
            return _kind(a) - _kind(b)
        if _kind(a) and a != b:
            return -1 if a < b else 1
        return -1 if one < other else 1

    totals = {"count": len(keys)} if query.get("count") else {}
    if query.get("sum"):
        totals["sums"] = {f: _sum(_at(f, key, records[key]) for key in keys) for f in query["sum"]}
    return sorted(keys, key=cmp_to_key(compare), reverse=order.startswith("-")), totals


def _sum(values):
    exact = sum(Fraction(str(value)) for value in values if _kind(value) == 2)
    return round(exact) if exact % 1 == 0 or abs(exact) >= 2**53 else float(exact)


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
