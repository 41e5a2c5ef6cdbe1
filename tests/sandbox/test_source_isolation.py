"""No run of a source sees anything of an earlier one, though they use the same machine."""

from functools import partial

import pytest

from greenroom.sandbox import Sandbox
from greenroom.sandbox.interpreters.pages import written_pages
from tests.support.seams import open_in
from tests.support.source_programs import PROGRAMS, loaded, run
from tests.support.sources import NEVER_CACHED, caller_of, result_of, source_in

# Each says what it finds, and then changes all of it.
PYTHON = """
    import builtins, decimal, functools, json, random, re, sys, zoneinfo
    import helper

    seen = []
    random.seed(1)

    class Table:
        rows = {}

    def remember(value, memory=[]):
        memory.append(value)
        return len(memory)

    @functools.cache
    def cached(value):
        return value

    def run(call):
        secret = call.arguments["secret"]
        found = {
            "global": len(seen), "class": len(Table.rows), "module": helper.count,
            "default": remember(secret), "builtin": abs(-1), "patched": json.dumps(1),
            "cached": cached.cache_info().currsize, "patterns": secret in str(re._cache),
            "precision": decimal.getcontext().prec, "imported": "colorsys" in sys.modules,
            "random": random.random(), "address": id(object()),
        }
        seen.append(secret)
        Table.rows[secret] = helper.count = 1
        builtins.abs = json.dumps = lambda _: secret
        cached(secret), re.compile(secret), zoneinfo.ZoneInfo("Asia/Tokyo"), random.seed(secret)
        decimal.getcontext().prec = 3
        import colorsys
        seen.append(bytearray(b"x") * call.arguments.get("bytes", 0))
        if call.arguments.get("raise"):
            raise ValueError(secret)
        while call.arguments.get("spin"):
            pass
        return found
"""
JAVASCRIPT = """
    import { state } from "./helper.js";

    const seen = [];

    export default async function run({ arguments: given }) {
      const found = {
        global: seen.length, module: state.count, property: globalThis.left ?? null,
        prototype: {}.left ?? null, builtin: Math.abs(-1), patched: [1].at(0),
        symbol: Symbol.for("a").left ?? null, imported: (await import("./late.js")).uses.length,
      };
      seen.push(given.secret);
      state.count = 1;
      globalThis.left = Object.prototype.left = given.secret;
      Math.abs = Array.prototype.at = () => given.secret;
      (await import("./late.js")).uses.push(given.secret);
      seen.push(new Uint8Array(given.bytes ?? 0).fill(1));
      if (given.raise) throw new Error(given.secret);
      while (given.spin);
      return found;
    }
"""
MEDDLERS = {
    "python": (
        source_in("python", PYTHON, **{"helper.py": "count = 0"}),
        {"class": 0, "default": 1, "patched": "1", "cached": 0, "patterns": False, "precision": 28},
    ),
    "javascript": (
        source_in(
            "javascript",
            JAVASCRIPT,
            **{"helper.js": "export const state = { count: 0 };"},
            **{"late.js": "export const uses = [];"},
        ),
        {"property": None, "prototype": None, "patched": 1, "symbol": None},
    ),
}
ENDINGS = [
    ({}, None),
    ({"raise": True}, "executor_failed"),
    ({"spin": True}, "out_of_fuel"),
    ({"bytes": 500_000}, None),
    ({"bytes": 20_000_000}, None),  # The memory grows.
]


@pytest.mark.parametrize("language", MEDDLERS)
@pytest.mark.parametrize(
    "sandbox", [Sandbox, partial(Sandbox, find_written=lambda _: None)], ids=["page map", "none"]
)
async def test_no_state_passes_between_runs_or_workspaces(sqlite_url, language, sandbox):
    source, untouched = MEDDLERS[language]
    untouched = untouched | {"global": 0, "module": 0, "builtin": 1, "imported": 0}
    fields = NEVER_CACHED | {"fuel_limit": 100_000_000}
    async with open_in(sqlite_url, sandbox=sandbox) as runtime:
        ours, theirs = [
            await caller_of(await runtime.workspace(name), source, **fields)
            for name in ("ours", "theirs")
        ]
        first = await ours(secret="hidden")
        assert result_of(first).items() >= untouched.items()
        for ending, code in ENDINGS * 2:
            for call in ours, theirs:
                assert (await call(secret="hidden", **ending)).error_code == code
                again = await ours(secret="hidden")
                assert (again.text, again.fuel_used, again.runs) == (first.text, first.fuel_used, 1)


@pytest.mark.parametrize("language", PROGRAMS)
def test_a_used_machine_gives_the_output_and_fuel_of_a_new_one(language):
    with loaded(language) as program:
        first = {case: run(program, case) for case in PROGRAMS[language]}
    with loaded(language) as program:
        for case in [*reversed(first), *first]:
            assert run(program, case) == first[case], case


async def test_a_run_leaves_the_stack_pointer_where_it_was(local_shop):
    """That is outside the memory. Off its alignment, this import ends in a trap."""
    code = "import importlib\ndef run(call):\n    importlib.import_module('not_there')"
    call = await caller_of(local_shop, source_in("python", code))
    calls = [await call() for _ in range(4)]
    assert {(each.error_code, each.fuel_used) for each in calls} == {
        ("executor_failed", calls[0].fuel_used)
    }


async def test_an_application_of_many_busy_functions_keeps_its_machines(sqlite_url):
    used = []

    def note(machine):
        used.append(machine)
        return written_pages(machine)

    async with open_in(sqlite_url, sandbox=partial(Sandbox, find_written=note)) as runtime:
        shop = await runtime.workspace()
        sources = [source_in("python", f"def run(call): return {{'n': {n}}}") for n in range(40)]
        callers = [await caller_of(shop, source, **NEVER_CACHED) for source in sources]
        for _ in range(3):
            assert [result_of(await call())["n"] for call in callers] == list(range(40))
    assert used[-40:] == used[-80:-40]
