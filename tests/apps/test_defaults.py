"""Whichever way a record comes into an app's datastore, it is stored as the app would store it."""

import io
import json

from greenroom.loading import ReadOptions, check_stream
from tests.support.apps import deploy_app
from tests.support.refusals import refused
from tests.support.timers import furnish, hold

APP = """
@dataclass
class Line:
    quantity: int = 1
    wrapping: str = "x" * 1000

@dataclass
class Hold:
    at: datetime
    state: str = "held"
    note: str | None = None
    lines: list[Line] = field(default_factory=list)
    named: dict[str, tuple[int, Line]] | None = None

app.datastore("holds", Hold)
"""
GIVEN = {"at": "2027-01-05T15:30:00+01:00"}
STORED = {"at": "2027-01-05T14:30:00.000000Z", "state": "held", "lines": []}
LINE = {"quantity": 1, "wrapping": "x" * 1000}


async def test_every_way_in_fills_in_defaults_and_converts_times(local_shop):
    shop, put = local_shop, {"op": "put", "datastore": "holds", "data": GIVEN}
    await furnish(shop)
    await deploy_app(shop, APP)
    await shop.records.put("holds", "route", GIVEN)
    await shop.datastores.batch([put | {"key": "batch"}])
    await hold(shop, put | {"key": "manifest"})
    assert [record.data for record in (await shop.records.list("holds")).data] == [STORED] * 3

    same_time = {"at": {"eq": GIVEN["at"], "gte": "2027-01-05T14:30:00Z"}}
    first = await shop.records.query("holds", where=same_time, limit=2)
    rest = await shop.records.query("holds", where=same_time, cursor=first.next_cursor)
    assert (len(first.data), len(rest.data)) == (2, 1)

    file = io.BytesIO(f"id,at\na,{GIVEN['at']}\n".encode())
    datastore, options = await shop.datastores.get("holds"), ReadOptions(key="id")
    with check_stream(file, "holds.csv", datastore, options) as records:
        assert list(records) == [("a", STORED)]

    nested = await shop.records.put("holds", "n", GIVEN | {"lines": [{}], "named": {"a": [1, {}]}})
    assert nested.data == STORED | {"lines": [LINE], "named": {"a": [1, LINE]}}

    for at in ("2027-01-05T14:30:00", "2027-01-05T14:30:00.1234567Z", "2027-02-30T14:30:00Z"):
        with refused("validation_error", "data"):
            await shop.records.put("holds", "bad", {"at": at})
    with refused("validation_error", "data", "record_bytes"):
        await shop.records.put("holds", "bad", GIVEN | {"lines": [{}] * 5000})


async def test_no_way_in_rounds_a_decimal(local_shop):
    price = "@dataclass\nclass Price:\n    euros: Decimal\n    ratio: float\n"
    await deploy_app(local_shop, f"{price}app.datastore('prices', Price)")
    parsed = json.loads("0.12345678901234567890")
    with refused("validation_error", "data", "15 significant digits"):
        await local_shop.records.put("prices", "a", {"euros": parsed, "ratio": 1})
    exact = {"euros": 0.123456789012345, "ratio": parsed}
    assert (await local_shop.records.put("prices", "a", exact)).data == exact
