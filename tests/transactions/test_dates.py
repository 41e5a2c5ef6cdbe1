"""Today's date and the call's id in `context`, time zones, and dates in expressions."""

import zoneinfo
from datetime import datetime
from importlib import resources

import pytest

from greenroom.runtime.dates import read_millis, time_zone
from tests.support.datastores import peek
from tests.support.functions import mirror, register, rewrapping
from tests.support.guests import echo
from tests.support.refusals import refused


def millis(text):
    return round(datetime.fromisoformat(text).timestamp() * 1000)


async def context_of(shop, name, **request):
    return (await shop.call(f"function__{name}", **request)).result["context"]


async def test_today_turns_at_the_zones_midnight_and_is_never_remembered(local_shop, clock):
    await register(local_shop, "utc", echo(), context=["today"])
    await register(local_shop, "oslo", echo(), context=["today"], time_zone="Europe/Oslo")
    for now, in_utc, in_oslo in [
        ("2027-01-04T22:59:59.999Z", "2027-01-04", "2027-01-04"),
        ("2027-01-04T23:00Z", "2027-01-04", "2027-01-05"),
        ("2027-07-04T22:00Z", "2027-07-04", "2027-07-05"),
    ]:
        clock.at_ms = millis(now)
        assert await context_of(local_shop, "utc") == {"today": in_utc}
        assert await context_of(local_shop, "oslo") == {"today": in_oslo}


async def test_call_id_is_the_answers_id_also_in_a_replay(local_shop):
    await register(local_shop, "f", echo(), context=["call_id"])
    calls = [await local_shop.call("function__f", idempotency_key=key) for key in "aba"]
    assert [call.result["context"] for call in calls] == [{"call_id": call.id} for call in calls]
    assert calls[0].id == calls[2].id != calls[1].id


async def test_a_write_function_has_a_call_id_for_each_write(local_shop):
    await register(local_shop, "stamp", rewrapping(b'{"data":', b"}"), context=["call_id"])
    await local_shop.datastores.create("d", write_function="stamp")
    await local_shop.datastores.batch(
        [{"op": "put", "datastore": "d", "key": key, "data": {}} for key in "ab"]
    )
    records = (await local_shop.records.list("d")).data
    assert len({record.data["context"]["call_id"] for record in records}) == 2


async def test_an_unknown_zone_is_refused(local_shop):
    for name in ("", "Mars/Olympus", "Europe", "../zones", "/etc/localtime", "localtime", "+01:00"):
        with refused("validation_error", "time_zone", "an IANA name"):
            await register(local_shop, "f", echo(), time_zone=name)
    with refused("validation_error", "time_zone", "Write 'Europe/Oslo'"):
        await register(local_shop, "f", echo(), time_zone="europe/oslo")


def test_the_machines_own_zones_are_not_used(tmp_path):
    (tmp_path / "Asia").mkdir()
    wrong = resources.files("tzdata").joinpath("zoneinfo/UTC").read_bytes()
    (tmp_path / "Asia/Kathmandu").write_bytes(wrong)
    zoneinfo.reset_tzpath([tmp_path])
    try:
        zone = time_zone("Asia/Kathmandu")
    finally:
        zoneinfo.reset_tzpath()
    assert read_millis("2027-01-05", zone) == millis("2027-01-05T00:00+05:45")


@pytest.fixture
async def evaluate(local_shop):
    """Calls a function that shows what the expression gave as the name of a counter."""

    async def call(expression, time_zone="UTC", **arguments):
        await local_shop.functions.deploy(
            "f",
            description="d",
            parameters={"type": "object"},
            module=mirror(),
            reads=[peek(f"to_string({expression})")],
            time_zone=time_zone,
        )
        answer = await local_shop.call("function__f", arguments)
        return answer.text_for_model if answer.error_code else counter_in(answer)

    def counter_in(answer):
        return answer.result["reads"]["number"]["counter"]

    return call


async def test_add_days(evaluate):
    for day, days, expected in [
        ("2028-02-28", 1, "2028-02-29"),
        ("2027-01-01", -1.0, "2026-12-31"),
        ("0999-01-01", 0, "0999-01-01"),
        (None, 1, "null"),
        ("2027-01-01", None, "null"),
        ("2027-1-5", 1, "needs a date"),
        ("20270105", 1, "needs a date"),
        ("2027-02-30", 1, "needs a date"),
        (20270105, 1, "needs string or null"),
        ("2027-01-05", 0.5, "whole number"),
        ("2027-01-05", True, "needs number or null"),
        ("9999-12-31", 1, "years 1 to 9999"),
        ("2027-01-05", 10**300, "years 1 to 9999"),
    ]:
        given = await evaluate("add_days(arguments.day, arguments.days)", day=day, days=days)
        is_failure = given.startswith("Error (invalid_arguments)")
        assert expected in given if is_failure else expected == given, (day, days)


async def test_to_millis(evaluate):
    expression = "to_millis(arguments.at)"
    for zone, text, instant in [
        ("UTC", "1969-12-31T23:59:59.999", "1969-12-31T23:59:59.999Z"),
        ("Europe/Oslo", "2027-01-05", "2027-01-04T23:00Z"),
        ("Europe/Oslo", "2027-07-05 14:30", "2027-07-05T12:30Z"),
        ("Europe/Oslo", "2027-07-05t14:30:01.2349999z", "2027-07-05T14:30:01.234Z"),
        ("Europe/Oslo", "2027-07-05T14:30:00-04:00", "2027-07-05T18:30Z"),
        ("Europe/Oslo", "2024-03-31T02:30", "2024-03-31T01:30Z"),  # Skipped.
        ("Europe/Oslo", "2024-10-27T02:30", "2024-10-27T00:30Z"),  # Repeated.
        ("America/Sao_Paulo", "2018-11-04", "2018-11-04T03:00Z"),  # A day without a midnight.
    ]:
        assert await evaluate(expression, zone, at=text) == str(millis(instant)), text
    assert await evaluate(expression) == "null"
    for text in ("", "14:30", "2027-W01-2", "2027-01-05T24:00", "2027-02-30", "2027-01-05Z"):
        assert "needs a date or a time" in await evaluate(expression, at=text)
