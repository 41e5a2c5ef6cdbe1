"""Random transactions, which an app and plain dictionaries must answer alike."""

import operator
from copy import deepcopy
from random import Random

import pytest

from tests.support.apps import deploy_app

INTERPRETER = '''
import operator
from dataclasses import asdict
from functools import reduce

@dataclass
class Size:
    width: int

@dataclass
class Item:
    n: int
    code: str
    tags: list[str]
    size: Size
    on: bool
    rank: int | None = None

INDEXES = [["n"], ["code", "n"], ["rank"], ["tags", "n"], ["size.width"], ["on", "code"]]
STORES = {
    "plain": app.datastore("plain", Item),
    "indexed": app.datastore("indexed", Item, indexes=INDEXES, words=["code"]),
}
TESTS = vars(operator) | {
    "one_of": one_of, "has": has, "words": words, "startswith": lambda f, v: f.startswith(v)
}

def query_of(store, spec):
    query = store if spec["prefix"] is None else store.keys_starting(spec["prefix"])
    for group in spec["where"]:
        query = query.where(lambda o: reduce(
            operator.and_, [TESTS[test](operator.attrgetter(f)(o), v) for f, test, v in group]
        ))
    if spec["order"]:
        query = query.order_by(operator.attrgetter(spec["order"]), descending=spec["descending"])
    return query

def spoil(item):
    item.n += 100
    item.tags.append("spoilt")
    item.size.width += 100

def shown(item):
    if item is None:
        return None
    data = asdict(item)
    spoil(item)
    return data

def listed(records):
    return [[record.key, shown(record.data)] for record in records]

def take(tx, store, step):
    match step:
        case ["get", key]:
            return shown(tx.get(store, key))
        case ["get_many", keys]:
            return [shown(item) for item in tx.get_many(store, iter(keys))]
        case ["put" | "insert" as method, key, data]:
            item = Item(**data | {"size": Size(**data["size"]), "tags": [*data["tags"]]})
            getattr(tx, method)(store, key, item)
            return spoil(item)
        case ["delete", key]:
            return tx.delete(store, key)
        case ["next_number", counter]:
            return tx.next_number(store, counter)
        case ["find", spec, limit]:
            return listed(tx.find(query_of(store, spec), limit=limit))
        case ["first", spec]:
            return listed(filter(None, [tx.first(query_of(store, spec))]))
        case ["page", spec, limit]:
            pages = [tx.page(query_of(store, spec), limit=limit)]
            while cursor := pages[-1].next_cursor:
                pages.append(tx.page(query_of(store, spec), limit=limit, cursor=cursor))
            return [listed(page.records) for page in pages]
        case ["count", spec]:
            return tx.count(query_of(store, spec))
        case ["sum", spec, name]:
            return tx.sum(query_of(store, spec), operator.attrgetter(name))
    raise Refuse("asked", "As the steps say.")

@app.mutation()
def interpret(tx: Tx, store: str, steps: list[Any]) -> list[Any]:
    """Takes the steps, and gives the answer to each."""
    return [take(tx, STORES[store], step) for step in steps]
'''

KEYS = [f"{folder}/{name}" for folder in ("a", "ab", "é") for name in ("1", "10", "2", "😀")]
VALUES = {
    "n": [-1, 0, 1, 2, 10, 2**70],
    "code": ["", "10", "9", "9.0", "red", "red mug", "reed", "mug"],
    "size.width": [1, 2, 3],
    "on": [False, True],
    "rank": [None, 0, 1, 2],
}
TAGS = ["x", "y", "7"]


def random_item(random):
    item = {name: random.choice(values) for name, values in VALUES.items()}
    size = {"width": item.pop("size.width")}
    return item | {"size": size, "tags": random.choices(TAGS, k=random.randrange(3))}


def random_condition(random, field):
    if field == "tags":
        return [field, "has", random.choice(TAGS)]
    if field == "code" and random.random() < 0.4:
        return [field, random.choice(["startswith", "words"]), random.choice(["re", "mug", "1"])]
    test = random.choice(["eq", "ne", "lt", "le", "gt", "ge", "one_of"])
    values = [value for value in VALUES[field] if value is not None or test in ("eq", "ne")]
    some = random.choices(values, k=random.randrange(5))
    return [field, test, some if test == "one_of" else random.choice(values)]


def random_query(random):
    fields = random.choices([*VALUES, "tags"], k=2)  # So few that they often repeat.
    return {
        "prefix": random.choice([None] * 6 + ["", "a", "a/1", "é/"]),
        "where": [
            [random_condition(random, random.choice(fields)) for _ in range(random.choice([1, 2]))]
            for _ in range(random.choice([0, 1, 1, 1, 2]))
        ],
        "order": random.choice([None, *VALUES]),
        "descending": random.random() < 0.5,
    }


def random_step(random):
    key, query = random.choice(KEYS), random_query(random)
    weighted = [
        (6, ["get", key]),
        (4, ["get_many", random.choices(KEYS, k=random.randrange(5))]),
        (16, ["put", key, random_item(random)]),
        (3, ["insert", key, random_item(random)]),
        (7, ["delete", key]),
        (4, ["next_number", random.choice([None, "other"])]),
        (14, ["find", query, random.choice([None, None, 0, 2])]),
        (4, ["first", query]),
        (6, ["page", query, random.choice([2, 5])]),
        (5, ["count", query]),
        (5, ["sum", query, random.choice(["n", "rank", "size.width"])]),
        (0.5, ["refuse"]),
    ]
    weights, steps = zip(*weighted, strict=True)
    return random.choices(steps, weights)[0]


def value_of(item, field):
    return item["size"]["width"] if field == "size.width" else item[field]


def holds(value, test, operand):
    match test:
        case "one_of":
            return value in operand
        case "has":
            return operand in value
        case "startswith":
            return value.startswith(operand)
        case "words":
            return any(word.startswith(operand) for word in value.split())
    return (value is not None or test in ("eq", "ne")) and getattr(operator, test)(value, operand)


class Failed(Exception):
    pass


class Dictionaries:
    def __init__(self):
        self.records, self.counters = {}, {}

    def matches(self, query):
        conditions = [condition for group in query["where"] for condition in group]
        found = [
            [key, item]
            for key, item in sorted(self.records.items())
            if key.startswith(query["prefix"] or "")
            and all(holds(value_of(item, field), *rest) for field, *rest in conditions)
        ]
        if order := query["order"]:
            found.sort(key=lambda each: ((v := value_of(each[1], order)) is not None, v))
        return found[::-1] if order and query["descending"] else found

    def take(self, step):
        match step:
            case ["get", key]:
                return self.records.get(key)
            case ["get_many", keys]:
                return [self.records.get(key) for key in keys]
            case ["put" | "insert" as method, key, item]:
                if method == "insert" and key in self.records:
                    raise Failed
                self.records[key] = item
            case ["delete", key]:
                self.records.pop(key, None)
            case ["next_number", counter]:
                self.counters[counter] = self.counters.get(counter, 0) + 1
                return self.counters[counter]
            case ["find", query, limit]:
                return self.matches(query)[:limit]
            case ["first", query]:
                return self.matches(query)[:1]
            case ["page", query, limit]:
                found = self.matches(query)
                return [found[at : at + limit] for at in range(0, len(found) or 1, limit)]
            case ["count", query]:
                return len(self.matches(query))
            case ["sum", query, field]:
                return sum(value_of(item, field) or 0 for _, item in self.matches(query))
            case _:
                raise Failed
        return None


@pytest.mark.parametrize("store", ["plain", "indexed"])
async def test_a_transaction_answers_as_dictionaries_do(shop, store):
    await deploy_app(shop, INTERPRETER)
    random, committed, failures = Random(store), Dictionaries(), 0
    for _ in range(60):
        steps = [random_step(random) for _ in range(random.randrange(1, 16))]
        call = await shop.call("function__interpret", {"store": store, "steps": steps})
        model = deepcopy(committed)
        try:
            expected = [model.take(step) for step in steps]
        except Failed:
            assert call.error_code in ("refused", "conflict", "executor_failed"), steps
            failures += 1
        else:
            assert call.error_code is None, (call.text, steps)
            for step, answer, wanted in zip(steps, call.result["value"], expected, strict=True):
                assert answer == wanted, step
            committed = model
        stored = (await shop.records.list(store)).data
        assert {each.key: each.data for each in stored} == {
            key: {name: value for name, value in data.items() if (name, value) != ("rank", None)}
            for key, data in committed.records.items()
        }
    assert 0 < failures < 30
