"""An app's timers, its clock and its randomness, and calls that are made again."""

from datetime import UTC, datetime

import msgspec
import pytest

from tests.support.apps import deploy_app
from tests.support.seams import open_in
from tests.support.timers import QUICK, START, listed, move, tallies

TIMERS = '''
@dataclass
class Tally:
    n: int

tallies = app.datastore("tallies", Tally)

@app.mutation(internal=True)
def count(tx: Tx, name: str) -> None:
    tx.put(tallies, name, Tally((tx.get(tallies, name) or Tally(0)).n + 1))

@app.mutation(internal=True)
def count_too(tx: Tx, name: str) -> None:
    count(tx, name)

@app.mutation(internal=True, cron="0 * * * *")
def hourly(tx: Tx) -> None:
    count(tx, f"hour {tx.now.hour}")

@app.mutation(callers=["backend", "persons"])
def plan(tx: Tx, names: list[str], key: str | None = None, cancel: bool = False) -> None:
    """Counts each name in a second."""
    for name in names:
        tx.schedule(count.bind(name), after=timedelta(seconds=1), key=key)
    if cancel:
        tx.unschedule(count, key)

@app.mutation()
def plan_too(tx: Tx, at: datetime, key: str) -> None:
    """With another function."""
    tx.schedule(count_too.bind("too"), at=at, key=key)
'''


@pytest.mark.environment(timers=QUICK)
async def test_timers_with_and_without_keys_and_a_cron(local_shop, clock):
    shop, clock.at_ms = local_shop, START
    app = await deploy_app(shop, TIMERS)
    ann = shop.for_person("ann")
    for _ in range(2):
        await shop.run(app.plan.bind(["keyless", "keyless"]))
    await ann.run(app.plan.bind(["replaced"], "k"))
    await shop.run(app.plan.bind(["replaced at once", "kept"], "k"))
    await shop.run(app.plan_too.bind(datetime.fromtimestamp(START / 1000 + 2, UTC), "k"))
    await ann.run(app.plan.bind(["cancelled"], "c"))
    await shop.run(app.plan.bind([], "c", cancel=True))
    await shop.run(app.plan.bind(["cancelled at once"], "d", cancel=True))
    await shop.run(app.plan.bind([], "never planned", cancel=True))
    assert sorted(each.at - START for each in await listed(shop)) == [1000] * 5 + [2000, 3_600_000]
    await move(shop, clock, START + 1000)
    assert await tallies(shop) == {"keyless": 4, "kept": 1}
    await move(shop, clock, START + 3_600_000)
    assert await tallies(shop) == {"keyless": 4, "kept": 1, "too": 1, "hour 9": 1}


CHANCE = '''
import random, secrets, time, uuid

@dataclass
class Draw:
    number: int
    id: uuid.UUID = field(default_factory=uuid.uuid4)
    at: datetime = field(default_factory=lambda: datetime.now(UTC))

draws = app.datastore("draws", Draw)

@app.mutation()
def draw(tx: Tx) -> list[str]:
    """Uses the time and all kinds of randomness, before and after its reads."""
    token, made = secrets.token_hex(), Draw(tx.next_number(draws))
    assert made.at == tx.now and abs(time.time() - tx.now.timestamp()) < 1e-4
    assert tx.get(draws, token) is None
    tx.put(draws, token, made)
    seen = tx.count(draws.where(lambda o: o.at <= tx.now))  # More.
    return [token, str(made.id), str(random.random()), tx.now.isoformat(), str(seen)]

@app.query()
def letters(tx: ReadTx) -> list[str]:
    """In the order of a set."""
    return list({letter for record in tx.find(draws) for letter in record.key})
'''


async def test_a_replay_has_the_time_and_the_secret_seed_of_its_call(local_shop, clock):
    shop, clock.at_ms = local_shop, START
    await deploy_app(shop, CHANCE)
    calls = [await shop.call("function__draw", debug=True) for _ in range(3)]
    tokens, ids, fractions, times, seen = zip(*(c.result["value"] for c in calls), strict=True)
    assert len({*tokens, *ids, *fractions}) == 9 and seen == ("1", "2", "3")
    assert set(times) == {"2027-01-15T08:00:00+00:00"}
    for call in calls:
        kept = await shop.calls.get(call.id)
        shown = msgspec.json.encode([call, kept.input, kept.output, await shop.calls.list()])
        assert len(kept.seed) >= 32 and kept.seed not in shown.decode()

    clock.at_ms += 3_600_000
    (function,) = [each for each in (await shop.functions.list()).data if each.name == "draw"]

    async def replayed():
        replay = await shop.functions.replay(function.id)
        return replay.same, replay.different, replay.skipped

    assert await replayed() == (3, 0, 0)
    await deploy_app(shop, CHANCE.replace("# More.", "+ 1"))
    assert await replayed() == (0, 3, 0)
    await deploy_app(shop, CHANCE.replace("# More.", '; tx.get(draws, "more")'))
    assert await replayed() == (0, 0, 3)


async def test_two_runtimes_give_the_same_output_and_fuel(sqlite_url, skip_migrations):
    skip_migrations(sqlite_url)
    async with open_in(sqlite_url) as first:
        shop = await first.workspace("default")
        app = await deploy_app(shop, CHANCE)
        await shop.run(app.draw.bind())
        calls = [await shop.call("function__letters") for _ in range(2)]
    async with open_in(sqlite_url) as second:
        calls.append(await (await second.workspace("default")).call("function__letters"))
    assert calls[0].result["value"] and len({(call.text, call.fuel_used) for call in calls}) == 1
