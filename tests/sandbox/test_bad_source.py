"""Bad source is bounded like a bad module: it gets a named error, and its neighbours go on."""

import pytest

from greenroom import GreenroomError
from greenroom.runtime.limits import KIB, MIB
from greenroom.testing import together
from tests.support import guests
from tests.support.functions import register
from tests.support.refusals import refused
from tests.support.source_programs import BUDGET, in_sandbox, input_for
from tests.support.sources import (
    NEVER_CACHED,
    caller_of,
    choosing,
    register_source,
    result_of,
    source_in,
)

RUN = {"python": "\ndef run(call): return {}", "javascript": "\nexport default () => ({});"}


def python(top, **files):
    return source_in("python", top + RUN["python"], **files)


def javascript(top, **files):
    return source_in("javascript", top + RUN["javascript"], **files)


def typescript(top, **files):
    return source_in("typescript", top + RUN["javascript"], **files)


DEEP = 50_000
UNLOADABLE = {
    "python": [
        (python("x = 1\ndef f(:"), "main.py, line 2: SyntaxError"),
        (python("", **{"late/b.py": "\n\n  x = 1"}), "late/b.py, line 3: IndentationError"),
        (python("\nimport numpy"), "main.py, line 2: ModuleNotFoundError: No module named 'numpy'"),
        (python("print 1"), r"Did you mean print\(...\)\?$"),
        (python("import dateutil"), "A library must be among the function's files"),
        (python("import b", **{"b.py": "\n1 / 0"}), "b.py, line 2: ZeroDivisionError"),
        (python("raise SystemExit(3)"), "main.py, line 1: SystemExit"),
        (python("import time; time.time()"), "line 1: NoClock"),
        (source_in("python", "run = 1"), "main.py: SyntaxError: it must define a function run"),
        (python("", **{"json.py": ""}), "json.py: SyntaxError: Python already has a module"),
        (python("", **{"email/a.py": ""}), "a module named 'email'"),
        (python("", **{"greenroom.py": ""}), "a module named 'greenroom'"),
        (python("while True: pass"), "endless loop"),
        (python("def f(): f()\nf()"), "main.py, line 1: RecursionError"),
        (python("x = bytes(2**30)"), "out of memory"),
        (python("x = " + "(" * DEEP), "main.py: SyntaxError: it is nested too deeply"),
        (python("x = " + "-" * DEEP + "1"), "main.py: "),
    ],
    "javascript": [
        (javascript("\nlet x = ;"), "main.js, line 2: SyntaxError"),
        (javascript("import 'b';", **{"b.js": "import 'left-pad';"}), "b.js: .*left-pad"),
        (javascript("import 'zod';"), "A library must be among the function's files"),
        (javascript("require('./b');"), "main.js, line 1: .*Use import and export"),
        (javascript("module.exports = {};"), "main.js, line 1: .*Use import and export"),
        (javascript("import 'node:fs';"), "main.js: .*node:fs"),
        (javascript("import '../main.js';"), "main.js: .*\\.\\./main.js"),
        (javascript("import './b';", **{"b.js": "\nnull.a;"}), "b.js, line 2: TypeError"),
        (javascript("throw null;"), "it threw null, which is not an Error"),
        (javascript("await new Promise(() => {});"), "a promise that nothing can settle"),
        (source_in("javascript", "export const a = 1;"), "export default function run"),
        (javascript("for (;;);"), "endless loop"),
        (javascript("(function f() { f(); })();"), "recursed too deeply"),
        (javascript("new ArrayBuffer(2 ** 30);"), "out of memory"),
        (javascript("x = " + "[" * DEEP), "recursed too deeply"),
    ],
    "typescript": [
        (typescript("", **{"late/b.ts": "let x: = 1;"}), "late/b.ts: SyntaxError"),
        (typescript("type A = 1;\n\nnull!.a;"), "main.ts, line 3: TypeError"),
        (typescript(f"let x = {'(' * DEEP}1{')' * DEEP};"), "main.ts: .*recursed too deeply"),
        (typescript(f"let x: {'Array<' * DEEP}1{'>' * DEEP};"), "main.ts: .*recursed too deeply"),
        # A parser tries each level both as a call with types and as a comparison.
        (typescript("x = " + "f<(a=" * 60), "main.ts: "),
    ],
}


@pytest.mark.parametrize("language", UNLOADABLE)
async def test_source_that_cannot_load_is_refused_with_its_place_and_cause(local_shop, language):
    for source, cause in UNLOADABLE[language]:
        with pytest.raises(GreenroomError, match=cause) as caught:
            await register_source(local_shop, "f", source)
        assert (caught.value.code, caught.value.field) == ("validation_error", "source")
    assert (await local_shop.functions.list()).data == []


async def test_a_memory_limit_below_the_interpreters_own_is_refused(local_shop):
    with refused("validation_error", "memory_limit_bytes", "The interpreter needs"):
        await register_source(local_shop, "f", python(""), memory_limit_bytes=MIB)


PYTHON_TOP = """
    import os, re, socket, subprocess, sys, time

    def recurse():
        recurse()

    class Mirror:
        def __repr__(self):
            return repr(self)

    def stubborn(work):
        while True:
            try:
                work()
            except BaseException:
                pass
"""
JAVASCRIPT_TOP = """
    const recurse = () => recurse() + 1;
    function stubborn(work) { for (;;) try { work(); } catch {} }
"""
FAILURES = {
    "python": {
        "while True: pass": "out_of_fuel",
        "stubborn(lambda: sum(range(10**12)))": "out_of_fuel",
        "re.match('(a+)+$', 'a' * 60 + '!')": "out_of_fuel",
        "return {'n': 9**9**9}": "out_of_fuel",
        "while True: print('x' * 1000)": "out_of_fuel",
        "recurse()": "executor_failed",
        "repr(Mirror())": "trapped",
        "bytes(2**30)": "out_of_memory",
        "stubborn(lambda: bytes(2**30))": "out_of_memory",
        "return [bytes(2**20) for _ in range(1000)]": "out_of_memory",
        "return {'text': 'x' * 2_000_000}": "invalid_output",
        "raise ValueError('x' * 2_000_000)": "executor_failed",
        "sys.exit(0)": "executor_failed",
        "os._exit(0)": "trapped",
        "time.sleep(1)": "executor_failed",
        "open('main.py')": "executor_failed",
        "socket.socket()": "executor_failed",
        "subprocess.run(['true'])": "executor_failed",
        "__builtins__['isinstance'] = None; 1 / 0": "trapped",
    },
    "javascript": {
        "for (;;);": "out_of_fuel",
        "stubborn(() => { for (;;); });": "out_of_fuel",
        "for (;;) await 1;": "out_of_fuel",
        "/(a+)+$/.test('a'.repeat(60) + '!');": "out_of_fuel",
        "for (;;) console.log('x'.repeat(1000));": "out_of_fuel",
        "recurse();": "trapped",
        "JSON.parse('['.repeat(1e5));": "trapped",
        "new ArrayBuffer(2 ** 30);": "out_of_memory",
        "stubborn(() => new ArrayBuffer(2 ** 30));": "out_of_memory",
        "return Array.from({ length: 1000 }, () => new ArrayBuffer(2 ** 20));": "out_of_memory",
        "return { text: 'x'.repeat(2 ** 20) };": "invalid_output",
        "throw new Error('x'.repeat(2e6));": "executor_failed",
        "throw null;": "executor_failed",
        "await new Promise(() => {});": "executor_failed",
        "throw new Proxy({}, { getPrototypeOf() { throw 1; } });": "executor_failed",
    },
}
TOPS = {"python": PYTHON_TOP, "javascript": JAVASCRIPT_TOP}


@pytest.mark.parametrize("language", FAILURES)
async def test_a_bad_run_gets_a_named_error_and_its_neighbours_go_on(local_shop, language):
    good = "return {'n': 1}"
    source = choosing(language, [good, *FAILURES[language]], TOPS[language])
    limits = {"fuel_limit": 400_000_000, "memory_limit_bytes": 64 * MIB}
    call = await caller_of(local_shop, source, **NEVER_CACHED | limits)
    await register(local_shop, "module", guests.answering({"n": 1}))
    fuel = (await call(case=good)).fuel_used
    codes = {}
    for case in FAILURES[language]:
        bad, same, other = await together(
            call(case=case), call(case=good), local_shop.call("function__module")
        )
        assert (result_of(same), same.fuel_used, result_of(other)) == ({"n": 1}, fuel, {"n": 1})
        assert len(bad.text) < 300
        codes[case] = bad.error_code
    assert codes == FAILURES[language]


@pytest.mark.parametrize(
    "language, flood",
    [
        ("python", "[print('x' * 1000) for _ in range(1000)]; raise KeyError('last words')"),
        (
            "javascript",
            "for (let n = 1000; n--; ) console.log('x'.repeat(1000)); throw 'last words'",
        ),
    ],
)
def test_a_flood_of_logs_is_cut_and_the_traceback_is_kept(language, flood):
    with in_sandbox(choosing(language, [flood])) as program:
        logs = program.run(input_for(flood), BUDGET).stderr
    assert len(logs) == 64 * KIB and logs.startswith(b"xxx") and b"last words" in logs[-20:]


@pytest.mark.parametrize("ending", ["", "throw 'up'"])
def test_the_end_of_a_flood_is_kept_from_javascript(ending):
    flood = f"for (let n = 1; n <= 20000; n++) console.log('line', n); {ending}"
    with in_sandbox(choosing("javascript", [flood])) as program:
        logs = program.run(input_for(flood), BUDGET).stderr
    printed = "".join(f"line {n}\n" for n in range(1, 20001)) + (ending and "Thrown: up\n")
    assert logs.startswith(b"line 1\n") and logs.decode()[-8 * KIB :] == printed[-8 * KIB :]
