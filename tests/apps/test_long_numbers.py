"""A number that no float holds is refused wherever a Decimal is meant, and serves as a float."""

import io
import json
import os
import subprocess
from contextlib import aclosing
from functools import partial

import pytest
import trio

from greenroom import GreenroomError
from greenroom.loading import FaultyFile, ReadOptions, check_stream
from greenroom.runtime.ids import now_ms
from greenroom.testing import open_scratch
from tests.support import guests
from tests.support.apps import app_source, deploy_app
from tests.support.checkouts import register
from tests.support.commands import command
from tests.support.console import console_of
from tests.support.marks import sqlite_only
from tests.support.members import Team
from tests.support.other_apis import Step, anthropic_api
from tests.support.seams import open_in
from tests.support.servers import GREENROOM, end_process
from tests.support.upstream import Raw, scripted_upstream

APP = '''
@dataclass
class Line:
    price: Decimal | None = None
    ratio: float = 0

@dataclass
class Bill:
    total: Decimal | None = None
    ratio: float = 0
    lines: list[Line] = field(default_factory=list)

bills = app.datastore("bills", Bill)

@app.query()
def echo(tx: ReadTx, bill: Bill, more: Any = None) -> str:
    """What has arrived."""
    return f"{bill.total} {bill.ratio!r} {more!r}"

@app.workflow()
def settle(flow: Flow, bill: Bill) -> str:
    """What has arrived."""
    return f"{bill.total} {bill.ratio!r}"
'''
SHAPES = '''
@app.query()
def shapes(
    tx: ReadTx,
    pair: tuple[float, Decimal] | None = None,
    by_name: dict[str, Annotated[Decimal, Ge(0)] | None] | None = None,
    count: int = 0,
    more: Any = None,
    vector: list[float] | None = None,
) -> str:
    """What has arrived."""
    return f"{pair} {count!r} {more!r}"
'''
ASKING = '''
@app.mutation()
def ask(tx: Tx, bill: Bill) -> None:
    """Stores a bill once somebody agrees."""
    tx.require_approval({"ratio": bill.ratio})
    tx.put(bills, "asked", bill)
'''
HOOK = """
@app.hook("payments", verify="stripe")
def paid(tx: Tx, event: Bill) -> None:
    tx.put(bills, "paid", event)
"""
TENTH = "0.10000000000000000001"
LONG = [TENTH, "0.10000000000000001", "12345678901234567.89", "1.00000000000000000001", "1e-400"]
LONG += ["1000000000000000000000000000001.0", "1e-99999999999999999999"]
EXACT = {"0.1": "0.1", "0.10000000000000000000": "0.1", "1.0000000000000000e-1": "0.1"}
EXACT |= {"12345678901234567.00": "12345678901234567", "1e30": "1E+30"}
TOO_LONG = "has more than 15 significant digits"
JSON = {"content-type": "application/json", "accept": "application/json, text/event-stream"}


def bill(number, field="total"):
    return f'{{"bill": {{"{field}": {number}}}}}'


def over_mcp(arguments):
    params = f'{{"name": "function__echo", "arguments": {arguments}}}'
    return f'{{"jsonrpc": "2.0", "id": 1, "method": "tools/call", "params": {params}}}'


@pytest.fixture
async def billing(shop, keys):
    await deploy_app(shop, APP)
    return shop


@sqlite_only
async def test_arguments_over_http(billing, api):
    async def fast(arguments):
        body = f'{{"arguments": {arguments}}}'
        return (await api.post("/tools/function__echo/call", content=body)).text

    async def padded(arguments):  # Too long for the fast path.
        return await fast(arguments + " " * 20_000)

    async def mcp(arguments):
        return (await api.post("/mcp", content=over_mcp(arguments), headers=JSON)).text

    for call in (fast, padded, mcp):
        for number in LONG:
            assert f"arguments.bill.total {TOO_LONG}" in await call(bill(number))
            assert f"None {float(number)!r} None" in await call(bill(number, "ratio"))
        for number, arrived in EXACT.items():
            assert f"{arrived} 0 None" in await call(bill(number))
        nested = await call(bill(f'[{{}}, {{"price": {TENTH}}}]', "lines"))
        assert f"arguments.bill.lines[…].price {TOO_LONG}" in nested and "send it as text" in nested
        mixed = f'{{"bill": {{"total": 0.1, "ratio": {TENTH}}}, "more": [{TENTH}, 2.0]}}'
        assert "0.1 0.1 [0.1, 2]" in await call(mixed)

    (echo,) = (each for each in (await billing.functions.list()).data if each.name == "echo")
    replay = await billing.functions.replay(echo.id)
    assert replay.same > 0 and (replay.different, replay.skipped) == (0, 0)

    watched = f'{{"calls": [{{"name": "function__echo", "arguments": {bill(TENTH)}}}]}}'
    async with (
        api.stream("POST", "/watch", content=watched) as stream,
        aclosing(stream.aiter_lines()) as lines,
    ):
        while "invalid_arguments" not in (line := await anext(lines)):
            assert "result" not in line.removeprefix("event: results")
    assert TOO_LONG in line


@sqlite_only
async def test_only_a_decimal_notices(shop, keys, api):
    await deploy_app(shop, SHAPES)

    async def call(members):
        body = f'{{"arguments": {{{members}}}}}'
        return (await api.post("/tools/function__shapes/call", content=body)).json()

    assert f"arguments.pair[…] {TOO_LONG}" in (await call(f'"pair": [1, {TENTH}]'))["text"]
    by_name = f'"pair": null, "by_name": {{"a": null, "b": 2, "c": {TENTH}}}'
    assert f"arguments.by_name[…] {TOO_LONG}" in (await call(by_name))["text"]
    others = f'"pair": [{TENTH}, 0.1], "count": 9007199254740993.2, "more": 1.00000000000000000001'
    assert "(0.1, Decimal('0.1')) 9007199254740993 1\"" in (await call(others))["text"]

    vector = [n / 1001 for n in range(1000)]
    shortest = await call(f'"vector": {vector}')
    as_c_prints = await call(f'"vector": [{",".join(f"{n:.17g}" for n in vector)}]')
    assert as_c_prints["fuel_used"] < 1.5 * shortest["fuel_used"]


async def test_a_call_is_repeated_whichever_way_its_floats_are_spelt(runtime, shop, keys, api):
    await deploy_app(shop, APP + ASKING)
    owner = await (await Team.of(runtime, keys)).enter(keys.email)

    async def call(name, number, key="null"):
        body = f'{{"arguments": {bill(number, "ratio")}, "idempotency_key": {key}}}'
        return (await api.post(f"/tools/function__{name}/call", content=body)).json()

    for short, long in (("0.1", "0.10000000000000001"), ("0", "1e-400")):
        first = await call("settle", short, f'"{short}"')
        assert await call("settle", long, f'"{short}"') == first | {"idempotent_replay": True}
        asked = (await call("ask", long))["approval_id"]
        assert (await call("ask", short))["approval_id"] == asked
        assert (await owner.approvals.approve(asked, revision=1)).status == "approved"
        assert (await shop.records.get("bills", "asked")).data["ratio"] == float(short)


async def test_a_workflow_that_could_only_fail_is_not_started(billing, api):
    async def start(arguments):
        body = f'{{"arguments": {arguments}}}'
        return (await api.post("/tools/function__settle/call", content=body)).json()

    for number in (*LONG, 0.1 + 0.2):
        refusal = await start(bill(number))
        assert refusal["error_code"] == "invalid_arguments"
        assert f"arguments.bill.total {TOO_LONG}" in refusal["text"]
    await start(f'{{"bill": {{"total": 0.10000000000000000000, "ratio": {TENTH}}}}}')
    (started,) = (await billing.workflows.list()).data
    assert (await billing.workflows.get(started.id, wait=30)).result == {"value": "0.1 0.1"}


@sqlite_only
async def test_records_over_http(billing, api):
    def put(data):
        return api.put("/datastores/bills/records/a", content=f'{{"data": {data}}}')

    def batch(data):
        operation = f'{{"op": "put", "datastore": "bills", "key": "a", "data": {data}}}'
        return api.post("/datastores/batch", content=f'{{"operations": [{operation}]}}')

    for write in (put, batch):
        for number in LONG:
            refusal = await write(f'{{"lines": [{{"price": {number}}}]}}')
            assert f"lines[0].price: {number} {TOO_LONG}" in refusal.text
        assert (await write(f'{{"total": 0.1, "ratio": {TENTH}}}')).is_success
        assert '"ratio":0.1,' in (await api.get("/datastores/bills/records/a")).text


@sqlite_only
async def test_what_a_module_gets_and_writes(billing, api):
    await register(billing, "plain", guests.echo())
    body = '{"arguments": {"n": [1.00000000000000000001, 0.10000000000000001]}}'
    answer = (await api.post("/tools/function__plain/call", content=body)).json()
    assert '"n":[1,0.1]' in answer["text"]

    cases = {"long": ("total", TENTH), "tiny": ("total", "1E-400"), "ratio": ("ratio", TENTH)}
    for name, (field, number) in cases.items():
        data = f'{{"{field}": {number}}}'
        put = f'{{"op": "put", "datastore": "bills", "key": "a", "data": {data}}}'
        module = guests.printing(f'{{"result": {{}}, "operations": [{put}]}}'.encode())
        await register(billing, name, module, writes=["bills"])
    assert f"total: {TENTH} {TOO_LONG}" in (await billing.call("function__long", {})).text
    assert f"total: 1E-400 {TOO_LONG}" in (await billing.call("function__tiny", {})).text
    await billing.call("function__ratio", {})
    assert (await billing.records.get("bills", "a")).data == {"ratio": 0.1, "lines": []}


@sqlite_only
async def test_files_of_records(billing):
    datastore = await billing.datastores.get("bills")

    def loaded(name, text, **options):
        stream, settings = io.BytesIO(text.encode()), ReadOptions(key="id", **options)
        with check_stream(stream, name, datastore, settings) as records:
            return json.dumps(dict(records))

    for number in (TENTH, "1234567890.100000000001", "12345678901234567.89", "100000000000000.001"):
        for name, text, options in (
            ("a.csv", "id,FIELD\na,00NUMBER\n", {"decimal": "."}),
            ("a.csv", "id,FIELD,price\na,NUMBER,1\n", {"group": "lines", "decimal": "."}),
            ("a.jsonl", '{"id": "a", "FIELD": NUMBER}', {}),
            ("a.json", '[{"id": "a", "FIELD": NUMBER}]', {}),
        ):
            text = text.replace("NUMBER", number)
            with pytest.raises(FaultyFile) as refusal:
                loaded(name, text.replace("FIELD", "total"), **options)
            assert f"{number} {TOO_LONG}" in str(refusal.value.faults[0])
            as_float = json.loads(loaded(name, text.replace("FIELD", "ratio"), **options))["a"]
            assert float(as_float["ratio"] or as_float["lines"][0]["ratio"]) == float(number)


@sqlite_only
async def test_the_commands(billing, url, keys, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    variables = {"GREENROOM_URL": url, "GREENROOM_KEY": keys.api_key}
    (tmp_path / "app.py").write_text(app_source(APP)["files"]["app.py"])
    (tmp_path / "greenroom.toml").write_text('app = "app.py"\n')
    for words in (("call", "echo"), ("run", "echo")):
        run = partial(command, *words, env=variables)
        assert TOO_LONG in (await trio.to_thread.run_sync(run, bill(TENTH))).output
        assert "None 0.1" in (await trio.to_thread.run_sync(run, bill(TENTH, "ratio"))).output

    client = {"capabilities": {}, "clientInfo": {"name": "test", "version": "1"}}
    opening = {"method": "initialize", "params": {"protocolVersion": "2025-06-18", **client}}
    lines = [json.dumps({"jsonrpc": "2.0", "id": 0, **opening}), over_mcp(bill(TENTH)), ""]
    reading, writing = os.pipe()
    os.write(writing, "\n".join(lines).encode())
    server = await trio.lowlevel.open_process(
        [*GREENROOM, "mcp"], stdin=reading, stdout=subprocess.PIPE, env=os.environ | variables
    )
    answers = b""
    try:
        with trio.fail_after(60):
            while answers.count(b"\n") < 2:
                answers += (more := await server.stdout.receive_some())
                assert more
    finally:
        os.close(reading), os.close(writing)
        await end_process(server)
    assert TOO_LONG in answers.decode()


@sqlite_only
async def test_the_console(billing, runtime, url, keys):
    (echo,) = (each for each in (await billing.functions.list()).data if each.name == "echo")
    async with console_of(url, await Team.of(runtime, keys), keys.email) as owner:
        await owner.open(f"functions/{echo.id}/trial")
        assert TOO_LONG in await owner.press("Dry run", arguments=bill(TENTH))


async def test_a_hook():
    async with open_scratch() as scratch:
        hooks = {"payments": {"secret": "whsec_" + "x" * 32}}
        await deploy_app(scratch.admin, APP + HOOK, hooks=hooks)
        with pytest.raises(GreenroomError, match=f"total {TOO_LONG}"):
            await scratch.hook("payments", b'{"id": "1", "total": %s}' % TENTH.encode())
        await scratch.hook("payments", b'{"id": "2", "ratio": %s}' % TENTH.encode())
        assert (await scratch.records("bills"))["paid"]["ratio"] == 0.1


async def test_a_timer_that_a_module_sets():
    charge = "@app.mutation(internal=True)\ndef charge(tx: Tx, bill: Bill) -> None: ..."
    timer = {"op": "schedule", "datastore": "bills", "key": "a", "function": "charge"}
    output = json.dumps(
        {"result": {}, "operations": [timer | {"at": now_ms(), "arguments": "BILL"}]}
    )
    module = guests.printing(output.replace('"BILL"', bill(TENTH)).encode())
    async with open_scratch() as scratch:
        await deploy_app(shop := scratch.admin, APP + charge)
        await register(
            shop, "plan", module, writes=["bills"], schedules=["charge"], runs_as="backend"
        )
        assert (planned := await shop.call("function__plan", {})).error_code is None, planned.text
        await scratch.advance(1)
        (timer,) = (await shop.schedules.list()).data
        assert TOO_LONG in str(timer)


async def test_a_model_whose_provider_sends_arguments_as_objects(sqlite_url):
    answer = anthropic_api(Step("", [("function__echo", {"bill": {"total": 0.125}})]), Step("No."))

    def script(request):
        return Raw(json.dumps(answer(request)).replace("0.125", TENTH).encode())

    async with scripted_upstream(script) as upstream:
        settings = {"model_url": upstream.url, "model": "m", "model_api": "anthropic"}
        async with open_in(sqlite_url, settings=settings) as runtime:
            await deploy_app(shop := await runtime.workspace("default"), APP)
            tools = [{"type": "tool", "name": "function__echo"}]
            await shop.chat.complete(messages=[{"role": "user", "content": "Echo."}], tools=tools)
    assert TOO_LONG in json.dumps(upstream.requests[1])
