"""What the audit says of a failure, and what `debug` shows. Only the latter may hold any data."""

import json

import pytest

from greenroom.actors.housekeeping import SweepTuning
from greenroom.runtime.ids import DAY_MS, now_ms
from greenroom.runtime.limits import KIB
from tests.support import guests
from tests.support.access import Issuer, refusal
from tests.support.checkouts import ANY, register, until
from tests.support.databases import sql
from tests.support.marks import sqlite_only
from tests.support.seams import open_in
from tests.support.servers import client, server_process
from tests.support.sources import choosing, register_source, script

SECRET = "zebra7marker"

PARAMETERS = {
    "type": "object",
    "properties": {
        "sizes": {"type": "object", "additionalProperties": {"type": "integer"}},
        "tags": {"patternProperties": {"^z": {"items": {"$ref": "#/$defs/tag"}}}},
        "address": {"type": "object", "additionalProperties": False},
        "names": {"propertyNames": {"maxLength": 3}},
        **{name: {} for name in ("keys", "sum", "n")},
        "either": {"if": {"type": "string"}, "then": {"anyOf": [{"const": "a"}, {"const": "b"}]}},
    },
    "$defs": {"tag": {"enum": ["new"]}},
}
READS = [
    {"kind": "records", "as": "some", "datastore": "notes", "keys": "arguments.keys"},
    {
        "kind": "record",
        "as": "sum",
        "datastore": "notes",
        "key": "sum(arguments.sum || `[]`) && `null`",
    },
    {
        "kind": "query",
        "as": "found",
        "datastore": "notes",
        "where": {"n": {"eq": "arguments.n", "optional": True}},
    },
]


def doing(*operations, **fields):
    return {
        "operations": [
            {"op": "put", "datastore": "notes", "data": {}} | each for each in operations
        ]
    } | fields


UNFIT = "the arguments do not fit parameters: "
FAILURES = [
    ({"sizes": {SECRET: SECRET}}, UNFIT + "type at #/properties/sizes/additionalProperties/type"),
    (
        {"tags": {SECRET: [SECRET]}},
        UNFIT + "enum at #/properties/tags/patternProperties/^z/items/$ref/enum",
    ),
    (
        {"address": {SECRET: 1}},
        UNFIT + "additionalProperties at #/properties/address/additionalProperties",
    ),
    ({"names": {SECRET: 1}}, UNFIT + "maxLength at #/properties/names/propertyNames/maxLength"),
    ({"either": SECRET}, UNFIT + "anyOf at #/properties/either/then/anyOf"),
    ({"keys": [SECRET + "\n"]}, "the read 'some' gave an unusable key: it must not hold control"),
    ({"sum": [SECRET]}, "the read 'sum' could not be evaluated"),
    ({"n": {SECRET: 1}}, "the read 'found' has an unusable where.n.eq"),
    ({"panic": SECRET}, "it panicked or aborted (`unreachable`)"),
    (
        {"result": {"total": SECRET}},
        "its output does not fit output_schema: type at #/properties/total/type",
    ),
    (doing({"key": "a"}, {"key": "b", SECRET: 1}), "operations[1] is malformed"),
    (
        doing({"key": "a", "datastore": SECRET}),
        "operations[0]: its datastore is not among the function's writes",
    ),
    (
        doing({"key": SECRET, "if_match": "*"}),
        "operations[0]: the record notes/… does not exist",
    ),
    (
        doing({"key": SECRET}, {"key": SECRET}),
        "operations[1]: an earlier operation also names notes/…",
    ),
    (
        doing({"key": "a", "data": {SECRET: SECRET}}),
        "operations[0]: the data does not fit the schema of 'notes': "
        "type at #/additionalProperties/type",
    ),
    (
        {
            "operations": [
                {
                    "op": "schedule",
                    "datastore": "notes",
                    "key": "a",
                    "function": SECRET,
                    "after_ms": 1,
                }
            ]
        },
        "operations[0]: its function is not among the function's schedules",
    ),
]


async def reason_of(shop, call):
    (entry,) = (await shop.audit.list(call_id=call.id)).data
    assert (entry.detail["call_id"], entry.detail["outcome"]) == (call.id, call.error_code)
    return entry.detail["reason"]


async def test_a_reason_names_the_rule_and_quotes_no_data(local_shop):
    shop = local_shop
    await shop.datastores.create("notes", schema={"additionalProperties": {"type": "integer"}})
    await shop.functions.create(
        "puppet",
        **ANY | {"parameters": PARAMETERS},
        output_schema={"properties": {"total": {"type": "integer"}}},
        module=guests.puppet(),
        reads=READS,
        writes=["notes"],
        runs_as="backend",
    )
    for arguments, expected in FAILURES:
        call = await shop.call("function__puppet", arguments)
        assert (await reason_of(shop, call)).startswith(expected), call.text
    assert SECRET not in repr(await shop.audit.list(limit=200))


async def test_what_a_run_sees_and_says_reaches_only_the_journal_and_debug(sqlite_url):
    kinds = ("argument", "record", "log", "message")
    planted = {kind: f"{SECRET}{kind}" for kind in kinds}
    bodies = {
        "python": "print('{log}'); raise KeyError('{message}')".format(**planted),
        "javascript": "console.log('{log}'); throw new TypeError('{message}')".format(**planted),
    }
    expected = {
        "python": "KeyError in main.py, line 3",
        "javascript": "TypeError in main.js, line 2",
    }
    read = {"kind": "record", "as": "note", "datastore": "notes", "key": "'a'"}
    async with open_in(sqlite_url) as runtime:
        key, shop = (await runtime.init()).api_key, await runtime.workspace()
        await shop.datastores.create("notes")
        await shop.records.put("notes", "a", {"text": planted["record"]})
        for language, body in bodies.items():
            await register_source(
                shop, language, choosing(language, [body]), reads=[read], journal_days=1
            )
    flags = ("--embedding-model", "none", "--metrics-key", "m")
    async with server_process(sqlite_url, *flags) as server, client(server.url, key) as api:
        for language, body in bodies.items():
            request = {"arguments": {"case": body, "note": planted["argument"]}}
            path = f"/tools/function__{language}/call"
            plain = await api.post(path, json=request)
            debugged = (await api.post(path, json=request | {"debug": True})).json()
            kept = (await api.get(f"/calls/{plain.json()['id']}")).json()
            for shown in (debugged.pop("debug"), kept):
                assert shown["input"]["arguments"] == request["arguments"]
                assert shown["input"]["reads"]["note"]["data"] == {"text": planted["record"]}
                assert planted["log"] in shown["logs"] and planted["message"] in shown["logs"]
            assert SECRET not in plain.text + json.dumps(debugged) + kept["text"]
            (entry,) = (await api.get("/audit", params={"call_id": kept["id"]})).json()["data"]
            assert entry["detail"]["reason"] == f"it raised {expected[language]}"
        metrics = await api.get("/metrics", headers={"authorization": "Bearer m"})
        stored = [sql(sqlite_url, f"SELECT * FROM {table}") for table in ("audit", "usage")]
        await until(lambda: server.log.read_text().count("/audit") == len(bodies))  # It lags.
        assert "executor_failed" in metrics.text and "/tools/" in server.log.read_text()
        assert SECRET not in repr(stored) + metrics.text + server.log.read_text()


@sqlite_only
async def test_debug_is_for_a_full_admin_and_is_never_cached_or_stored(
    database_url, runtime, keys, shop
):
    await register_source(shop, "noisy", script(f"(console.log('{SECRET}'), {{n: 1}})"))
    await shop.call("function__noisy")
    first = await shop.call("function__noisy", debug=True, idempotency_key="k")
    assert (first.cached, first.debug.logs) == (False, f"{SECRET}\n")
    assert (first.debug.input, first.debug.output) == ({"arguments": {}}, {"n": 1})
    assert not (await shop.call("function__noisy", idempotency_key="k")).debug
    assert not (await shop.call("function__noisy")).debug
    again = await shop.call("function__noisy", debug=True, idempotency_key="k")
    assert (again.id, again.debug.input, again.debug.logs) == (first.id, None, "")
    assert SECRET not in repr(sql(database_url, "SELECT * FROM receipts"))

    issuer = Issuer(runtime, keys)
    policy = [{"effect": "deny", "resource": "datastore", "pattern": "wages"}]
    for lesser in (await issuer.handle(), await issuer.handle("admin", policy=policy)):
        assert await refusal(lesser.call("function__noisy", debug=True)) == "forbidden"
        many = lesser.tools.call_many([{"name": "function__noisy", "debug": True}])
        assert await refusal(many) == "forbidden"
    assert await refusal(shop.call("memory__search", debug=True)) == "validation_error"


@pytest.mark.parametrize("writes", [1, 9, 40])
async def test_the_logs_are_the_end_of_what_was_printed(local_shop, writes):
    def printing(fd, at, length):
        return f"(call $write (i32.const {fd}) (i32.const {at}) (i32.const {length}))"

    body = printing(2, 1024, 9000) * writes + printing(2, 16, 6) + printing(1, 16, 6)
    module = guests.command(body, definitions=guests.data(16, b"\xffwords"))
    await register(local_shop, "flood", module, journal_days=1)
    call = await local_shop.call("function__flood", debug=True)
    kept = await local_shop.calls.get(call.id)
    assert call.debug.logs == kept.logs == "\ufffd" * (8 * KIB - 5) + "words"
    assert (call.error_code, call.debug.output, kept.output) == (
        "invalid_output",
        *["\ufffdwords"] * 2,
    )


async def test_the_filters_of_the_audit(runtime, keys, shop):
    await shop.datastores.create("notes")
    for name in ("a_b", "A-B"):
        await register(shop, name, guests.puppet(), writes=["notes"])
    key = await Issuer(runtime, keys).key()
    member = await runtime.authenticate(key.secret)
    good = await member.call("function__a_b", doing({"key": "a"}))
    trapped = await shop.call("function__a_b", {"panic": True})
    other = await shop.call("function__A-B", doing({"key": "a", "if_absent": True}))

    async def found(**filters):
        entries, cursor = [], ""
        while cursor is not None:
            page = await shop.audit.list(**filters, limit=1, cursor=cursor)
            entries, cursor = entries + page.data, page.next_cursor
        return [entry.detail.get("call_id", entry.event) for entry in entries]

    assert await found(name="a_b") == [trapped.id, good.id, "function.created"]
    assert await found(name="a_b", outcome="succeeded") == [good.id]
    assert await found(outcome="trapped") == [trapped.id]
    assert await found(outcome="failed") == [other.id, trapped.id]
    assert await found(key_id=key.key.id, event="function.called") == [good.id]
    assert await found(call_id=good.id) == [good.id]
    assert await found(call_id=good.id, event="record.put") == ["record.put"]
    for nothing in ({"call_id": good.id[:-1]}, {"call_id": "%"}, {"name": "a"}, {"outcome": '"'}):
        assert await found(**nothing) == []


async def test_a_retry_on_a_later_day_is_found_by_its_calls_id(database_url, shop, clock):
    await register(shop, "echo", guests.echo())
    first = await shop.call("function__echo", idempotency_key="k")
    old_id = "call_01" + "0" * 24  # As if it had been made years ago.
    sql(database_url, f"UPDATE receipts SET answer = replace(answer, '{first.id}', '{old_id}')")
    for _ in range(3):
        assert (await shop.call("function__echo", idempotency_key="k")).id == old_id
    page = await shop.audit.list(call_id=old_id, limit=2)
    rest = await shop.audit.list(call_id=old_id, cursor=page.next_cursor)
    assert page.data + rest.data == (await shop.audit.list(limit=3)).data
    assert not (await shop.audit.list(call_id=old_id, since=now_ms() + DAY_MS)).data

    clock.at_ms = now_ms() + 2 * DAY_MS
    sweeping = {"sweep": SweepTuning(seconds=0.02, rows=2), "settings": {"retention_days": 1}}
    async with open_in(database_url, clock=clock, **sweeping):
        await until(lambda: not sql(database_url, "SELECT 1 FROM late_audit"))
