"""Values of every supported type, through arguments, records, queries and results."""

from dataclasses import fields
from datetime import date, datetime, timedelta, timezone
from decimal import Decimal
from random import Random
from uuid import UUID

import pytest

from greenroom.app import Record
from tests.support.apps import deploy_app

APP = '''
from enum import Enum, IntEnum
from typing import NewType, NotRequired, TypedDict
from uuid import UUID
from greenroom.app import Page, Record

Sku = NewType("Sku", str)

class Colour(str, Enum):
    RED = "red"
    BLUE = "blue"

class Level(IntEnum):
    LOW = 1
    HIGH = 2

class Note(TypedDict):
    at: datetime
    price: NotRequired[Decimal]

@dataclass(frozen=True, slots=True)
class Line:
    sku: Sku
    price: Decimal | None = None

@dataclass
class Row:
    text: str
    whole: int
    real: float
    flag: bool
    money: Decimal
    day: date
    moment: datetime
    id: UUID
    colour: Colour
    level: Level
    choice: Literal["a", 1, True, None]
    maybe: datetime | None
    lines: list[Line]
    pair: tuple[date, Decimal]
    many: tuple[UUID, ...]
    notes: dict[str, Note]
    anything: Any

ORDERED = ["text", "whole", "real", "money", "day", "moment", "id", "level"]
rows = app.datastore("rows", Row, indexes=[[name] for name in ORDERED])

@app.mutation()
def store(tx: Tx, given: dict[str, Row]) -> list[Row | None]:
    """Stores them, and reads them back."""
    for key, row in given.items():
        tx.put(rows, key, row)
    return tx.get_many(rows, given)

@app.query()
def every(tx: ReadTx) -> Page[Row]:
    """All of them."""
    return tx.page(rows)

@app.query()
def like(tx: ReadTx, row: Row) -> dict[str, list[str]]:
    """For each field, the keys of those that equal the row, and of those below it in order."""
    found = {}
    for name in [*ORDERED, "flag", "colour", "choice", "maybe"]:
        equal = rows.where(lambda o: getattr(o, name) == getattr(row, name))
        found[f"{name} =="] = [record.key for record in tx.find(equal)]
    for name in ORDERED:
        below = rows.where(lambda o: getattr(row, name) > getattr(o, name))
        found[f"{name} <"] = [r.key for r in tx.find(below.order_by(lambda o: getattr(o, name)))]
    return found

@app.query()
def totals(tx: ReadTx) -> list[str]:
    """As text, which keeps every digit."""
    return [repr(tx.sum(rows, lambda o: o.money)), repr(tx.sum(rows, lambda o: o.whole))]

@app.query()
def record_of(tx: ReadTx, key: str) -> Record[Row] | None:
    """The first whose key begins so."""
    return tx.first(rows.keys_starting(key))

@app.query()
def as_text(tx: ReadTx, colour: Colour) -> str:
    """A member of this Enum is a str."""
    return colour
'''
TEXTS = ["", "a", "B", "10", "9", "9.50", "é", "\uffff", "😀", 'a"\\\n', "2027-01-05", "null"]


def random_row(app, random):
    pick = random.choice

    def money():
        return Decimal(random.randint(-(10 ** pick([2, 15])), 10**2)).scaleb(pick([-9, -2, 0, 4]))

    def day():
        return pick([date.min, date.max, date(999, 1, 2), date(2027, 1, random.randint(1, 31))])

    def moment():
        zone = timezone(timedelta(minutes=pick([-720, 0, 330])))
        return datetime(pick([2, 1969, 2027]), 1, 5, pick([0, 23]), 0, 0, pick([0, 1, 5000]), zone)

    def uuid():
        return UUID(int=random.getrandbits(pick([3, 128])))

    return app.Row(
        text=pick(TEXTS),
        whole=pick([0, -1, 2**53 + 1, 2**63, -(2**64), 10**30 + 1, random.randint(-9, 9)]),
        real=pick([0.0, -0.0, 1.0, 0.1, 1e-320, 1e22, 1e23, -1.7e308, 2.0**63, random.random()]),
        flag=pick([False, True]),
        money=money(),
        day=day(),
        moment=moment(),
        id=uuid(),
        colour=pick(list(app.Colour)),
        level=pick(list(app.Level)),
        choice=pick(["a", 1, True, None]),
        maybe=pick([None, moment()]),
        lines=[app.Line(pick(TEXTS), pick([None, money()])) for _ in range(random.randrange(3))],
        pair=(day(), money()),
        many=tuple(uuid() for _ in range(random.randrange(3))),
        notes={pick(TEXTS): {"at": moment()} | pick([{}, {"price": money()}])},
        anything=pick([None, True, 2**70, 0.5, "x", [1, [None]], {"a": {"b": []}}]),
    )


def typed(row, name):
    return type(value := getattr(row, name)), value


async def test_random_values_come_back_equal_and_are_found_in_order(shop):
    app, random = await deploy_app(shop, APP), Random(1)
    rows = {f"{number:02}": random_row(app, random) for number in range(30)}
    assert await shop.run(app.store.bind(rows)) == list(rows.values())
    page = await shop.run(app.every.bind())
    assert [record.key for record in page.records] == list(rows)
    for record in page.records:
        for field in fields(app.Row):
            assert typed(record.data, field.name) == typed(rows[record.key], field.name)
    assert await shop.run(app.record_of.bind("07")) == Record("07", rows["07"])
    assert await shop.run(app.record_of.bind("none")) is None

    for row in random.sample(list(rows.values()), 6):
        for question, keys in (await shop.run(app.like.bind(row))).items():
            name, test = question.split()
            values = {key: typed(each, name) for key, each in rows.items()}
            equal = [key for key in rows if values[key] == typed(row, name)]
            if test == "<":
                below = [key for key in rows if values[key] < typed(row, name)]
                assert keys == sorted(below, key=values.get), question
            else:
                assert keys == equal, question

    money, whole = await shop.run(app.totals.bind())
    exact = sum(int(row.money.scaleb(9)) for row in rows.values())
    assert money == repr(Decimal(f"{exact}E-9"))
    assert whole == repr(sum(row.whole for row in rows.values()))
    assert await shop.run(app.as_text.bind(app.Colour.RED)) == "red"

    rows["00"].money = Decimal("0.1234567890123456")  # A timer would fail on it when it is due.
    with pytest.raises(TypeError, match=r"money has more than 15 significant digits"):
        app.store.bind(rows)


LABELS = '''
from annotated_types import Gt, Len, MultipleOf

@dataclass
class Product:
    price: Annotated[Decimal, Gt(0), MultipleOf(Decimal("0.01")), "In euros."]
    labels: Annotated[dict[str, str], Len(1, 2)]

products = app.datastore("products", Product)

@app.mutation()
def add(tx: Tx, product: Product) -> list[str]:
    """Gives the sizes from "1" on, in their order as text."""
    tx.put(products, str(tx.next_number(products)), product)
    sized = products.where(lambda p: p.labels["size"] >= "1").order_by(lambda p: p.labels["size"])
    return [record.data.labels["size"] for record in tx.find(sized)]
'''


async def test_bounds_are_exact_and_the_values_of_a_dict_keep_their_type(local_shop):
    app = await deploy_app(local_shop, LABELS)
    for price, size in [("19.99", "9"), ("0.07", "10"), ("1.1", "05")]:
        sizes = await local_shop.run(app.add.bind(app.Product(Decimal(price), {"size": size})))
    assert sizes == ["10", "9"]
    for price, labels in [(0.001, {"a": ""}), (0, {"a": ""}), (1, {})]:
        call = await local_shop.call(
            "function__add", {"product": {"price": price, "labels": labels}}
        )
        assert call.error_code == "invalid_arguments"
