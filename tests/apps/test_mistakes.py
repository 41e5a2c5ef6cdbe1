"""What an author gets wrong is told with its file, its line and what to write instead."""

from textwrap import dedent

import pytest

from greenroom.runtime.errors import GreenroomError
from tests.support.access import Issuer
from tests.support.apps import FIRST_LINE, IMPORTS, app_source, deploy_app
from tests.support.marks import sqlite_only

# In each text, `#!` marks the line to blame, and is followed by a part of the message.
DOES = '    """Does it."""\n'
STORE = 'app.datastore("d", A)'
AT_DEPLOY = [
    f"@app.mutation()  #! def f(tx: Tx, …)\ndef f(sku: str) -> None:\n{DOES}",
    f"@app.query()  #! needs @app.mutation()\ndef f(tx: Tx) -> None:\n{DOES}",
    f"@app.query()  #! Write def\nasync def f(tx: ReadTx) -> None:\n{DOES}",
    f"@app.query  #! with the brackets\ndef f(tx: ReadTx) -> None:\n{DOES}",
    f"@app.query()  #! such as -> None\ndef f(tx: ReadTx):\n{DOES}",
    f"@app.query()  #! as in sku: str\ndef f(tx: ReadTx, sku) -> None:\n{DOES}",
    f"@app.query()  #! add | None\ndef f(tx: ReadTx, sku: str = None) -> None:\n{DOES}",
    f"@app.query()  #! Define or import it\ndef f(tx: ReadTx, a: Missing) -> None:\n{DOES}",
    f"@app.query(callers=['person'])  #! persons\ndef f(tx: ReadTx) -> None:\n{DOES}",
    "@app.query()  #! needs a docstring\ndef f(tx: ReadTx) -> None: ...",
    "@app.mutation(internal=True, cron='daily')  #! cron\ndef f(tx: Tx) -> None: ...",
    "@app.mutation(internal=True, cron='0 * * * *')  #! cron\ndef f(tx: Tx, n: int) -> None: ...",
    "from pydantic import BaseModel  #! Use a @dataclass",
    f"class A:\n    n: int\n{STORE}  #! Make it a @dataclass",
    f"@dataclass\nclass B:\n    n: int\nclass A(B):\n    m: int = 0  #! Put @dataclass\n{STORE}",
    "@dataclass  #! use default_factory\nclass A:\n    tags: list[str] = []",
    f"@dataclass\nclass A:\n    n: int\n    tags: set[str]  #! Use a list\n{STORE}",
    f"@dataclass\nclass A:\n    n: int | str  #! the only union is X | None\n{STORE}",
    f"@dataclass\nclass A:\n    n: dict[int, str]  #! Use dict[str, X]\n{STORE}",
    f"@dataclass\nclass A:\n    parts: list['A']  #! hold their keys\n{STORE}",
    f"@dataclass  #! Define or import it\nclass A:\n    part: 'Missing'\n{STORE}",
    f'@dataclass\nclass A:\n    price: Decimal = 9.5  #! Write Decimal("9.50")\n{STORE}',
    "@dataclass\nclass A:\n    at: datetime = datetime.now(UTC)  #! top level",
    "@dataclass\nclass A:\n    n: int\napp.datastore('d', A, indexes=[['m']])  #! It has n",
    "@dataclass\nclass A:\n    n: int\napp.datastore('d', A, indexes=['n'])  #! list of fields",
    "@dataclass\nclass A:\n    n: int\napp.datastore('d', A, words=['n'])  #! needs a str",
]


def marks_in(text):
    """The number of each marked line, with what follows its mark."""
    lines = enumerate(dedent(text).lstrip("\n").splitlines(), FIRST_LINE)
    return [(number, line.partition("#! ")[2]) for number, line in lines if "#! " in line]


async def test_a_deploy_names_the_line_and_the_cure(local_shop):
    unhelpful = []
    for text in AT_DEPLOY:
        ((line, cure),) = marks_in(text)
        with pytest.raises(GreenroomError) as caught:
            await local_shop.deployments.apply(app=app_source(text))
        if f"app.py, line {line}" not in (told := caught.value.message) or cure not in told:
            unhelpful.append((text, told))
    assert unhelpful == []


LATE_NAMES = '''
from typing import NotRequired, TypedDict

@app.mutation()
def add(tx: Tx, line: Line, seen: list[str] = []) -> Cart:
    """Its default is a new list at each call."""
    seen.append(line["sku"])
    tx.put(carts, "cart", cart := Cart([line], seen))
    return cart

@dataclass
class Cart:
    lines: list[Line]
    seen: list[str] = field(default_factory=list)

class Line(TypedDict):
    sku: str
    note: NotRequired[str]

carts = app.datastore("carts", Cart)
'''


@pytest.mark.parametrize("future", ["", "from __future__ import annotations\n"])
async def test_types_may_be_defined_further_down_and_defaults_may_be_mutable(local_shop, future):
    await local_shop.deployments.apply(app=app_source(LATE_NAMES, imports=future + IMPORTS))
    for sku in "ab":
        call = await local_shop.call("function__add", {"line": {"sku": sku}})
        assert call.result == {"lines": [{"sku": sku}], "seen": [sku]}


IN_A_CALL = '''
@dataclass
class Order:
    customer: str
    total: Decimal
    tags: list[str]
    left: Annotated[int, Ge(0)] = 0
    paid: bool = False
    at: datetime | None = None
    state: Literal["held", "paid"] = "held"
    untyped = "x"

orders = app.datastore("orders", Order)
where = orders.where

def put(tx, **changes):
    vars(order := tx.get(orders, "one")).update(changes)
    return orders, "one", order

@app.mutation()
def public(tx: Tx, n: int = 0) -> None:
    """No timer can call it."""

SLIPS = [
    lambda tx, s: where(lambda o: o.customer == s and o.left > 0),  #! (a) & (b)
    lambda tx, s: where(lambda o: o.customer == s or o.left > 0),  #! one_of(o.field, values)
    lambda tx, s: where(lambda o: o.customer in [s, "b"]),  #! one_of(o.field, values)
    lambda tx, s: where(lambda o: s in o.tags),  #! has(o.field, value)
    lambda tx, s: where(lambda o: o.at is None),  #! == None
    lambda tx, s: where(lambda o: o.at is None or o.left == 1),  #! == None
    lambda tx, s: where(lambda o: o.at is not None and o.left == 1),  #! == None
    lambda tx, s: where(lambda o: 0 < o.left < 5),  #! (a) & (b)
    lambda tx, s: where(lambda o: o.left == 1 & o.left == 2),  #! (a) & (b)
    lambda tx, s: where(lambda o: not o.paid),  #! write !=
    lambda tx, s: where(lambda o: o.paid),  #! o.paid == True
    lambda tx, s: where(lambda o: o.custmer == s),  #! It has customer, total
    lambda tx, s: where(lambda o: o.customer.lower() == s),  #! cannot use customer.lower
    lambda tx, s: where(lambda o: o.left == s),  #! must be an int
    lambda tx, s: where(lambda o: o.state == s),  #! must be Literal['held', 'paid']
    lambda tx, s: where(lambda o: o.total > 9.5),  #! Write Decimal("9.50")
    lambda tx, s: where(lambda o: o.at < datetime.now()),  #! Use tx.now
    lambda tx, s: where(lambda o: o.left < o.total),  #! not with another field
    lambda tx, s: where(lambda o: o.tags == [s]),  #! has(o.tags, value)
    lambda tx, s: orders.order_by("total"),  #! lambda o: o.total
    lambda tx, s: orders.order_by(lambda o: -o.left),  #! descending=True
    lambda tx, s: orders.order_by(lambda o: (o.left, o.total)),  #! gives one field
    lambda tx, s: tx.sum(orders, lambda o: o.total * o.left),  #! gives one field
    lambda tx, s: orders.order_by(lambda o: 9 if o.at is None else o.at),  #! gives one field
    lambda tx, s: tx.sum(orders, lambda o: o.customer),  #! needs an int
    lambda tx, s: tx.put(*put(tx, total=9.5)),  #! Write Decimal("9.50")
    lambda tx, s: tx.put(*put(tx, total=Decimal(1) / 3)),  #! .quantize(
    lambda tx, s: tx.put(*put(tx, at=datetime.now())),  #! Use tx.now
    lambda tx, s: tx.put(*put(tx, state=s)),  #! data.state must be Literal
    lambda tx, s: tx.put(*put(tx, tags={s})),  #! Wrap it in list()
    lambda tx, s: tx.put(*put(tx, stat=s)),  #! Its fields are customer
    lambda tx, s: tx.put(*put(tx, untyped=s)),  #! declare it with a type
    lambda tx, s: tx.put(orders, s, {"customer": s}),  #! must be of type Order
    lambda tx, s: tx.insert(*put(tx)),  #! use put
    lambda tx, s: tx.get(orders, 1),  #! Use str()
    lambda tx, s: tx.get("orders", s),  #! what app.datastore gave
    lambda tx, s: tx.get_many(orders, s),  #! use get
    lambda tx, s: tx.update(orders, s),  #! It has claims, count, delete
    lambda tx, s: tx.first(orders).customer,  #! record.data.customer
    lambda tx, s: orders.get(s),  #! tx.get(orders, key)
    lambda tx, s: orders[s],  #! tx.get(orders, key)
    lambda tx, s: list(orders),  #! tx.find(query
    lambda tx, s: 1 if where(lambda o: o.customer == s) else 0,  #! tx.count(query)
    lambda tx, s: tx.person,  #! callers=["persons"]
    lambda tx, s: public(1),  #! public(tx, …)
    lambda tx, s: public.bind(m=s),  #! the arguments after tx
    lambda tx, s: tx.schedule(public, after=timedelta(1)),  #! release.bind(key)
    lambda tx, s: tx.schedule(public.bind(), after=60),  #! after=timedelta(…)
    lambda tx, s: tx.schedule(public.bind(), at=datetime.now()),  #! with a zone
    lambda tx, s: tx.schedule(public.bind(), after=timedelta(1)),  #! internal=True
    lambda tx, s: Refuse(f"No {s} is left.", "sold_out"),  #! and comes first
]
IN_A_QUERY = [
    lambda tx, s: tx.delete(orders, s),  #! Make it an @app.mutation()
    lambda tx, s: public(tx),  #! Make it an @app.mutation()
]

@app.mutation()
def slip(tx: Tx, number: int) -> None:
    """Makes one, with a stored value at hand."""
    SLIPS[number](tx, tx.get(orders, "one").customer)

@app.query()
def slip_in_query(tx: ReadTx, number: int) -> None:
    """The same in a query."""
    IN_A_QUERY[number](tx, tx.get(orders, "one").customer)

@app.mutation()
def fail(tx: Tx, how: str) -> int:
    """Fails in a way that has no line of its own."""
    secret = tx.get(orders, "one").customer
    match how:
        case "raises": int(secret)
        case "returns": return secret
        case "breaks a bound": tx.put(*put(tx, left=-31337))
        case "inserts": tx.insert(orders, secret, Order("", 0, []))
        case "long key": tx.delete(orders, secret * 100)
        case "long words": tx.find(where(lambda o: words(o.customer, secret * 1000)))
    return 0
'''
STORED = {"customer": "SECRET", "total": 1, "tags": [], "left": 0, "paid": False, "state": "held"}


@sqlite_only
async def test_a_call_names_the_line_and_the_cure_and_quotes_no_data(runtime, keys, shop):
    app = await deploy_app(shop, IN_A_CALL)
    member = await Issuer(runtime, keys).handle()  # An admin is told more.
    for key in ("one", "SECRET"):
        await shop.records.put("orders", key, STORED)
    calls = [
        await member.call(f"function__{name}", {"number": number})
        for name, slips in [("slip", app.SLIPS), ("slip_in_query", app.IN_A_QUERY)]
        for number in range(len(slips))
    ]
    unhelpful = [
        (cure, call.text)
        for call, (line, cure) in zip(calls, marks_in(IN_A_CALL), strict=True)
        if f"app.py, line {line}." not in call.text or cure not in call.text
    ]
    assert unhelpful == []
    for how in ("raises", "returns", "breaks a bound", "inserts", "long key", "long words"):
        calls.append(await member.call("function__fail", {"how": how}))
    for call in calls:
        assert call.error_code and "SECRET" not in call.text and "31337" not in call.text
