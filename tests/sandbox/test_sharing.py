"""What the sandboxes of one process share: interpreters, and in tests the sources they loaded."""

from contextlib import closing

from greenroom.runtime.limits import MIB
from greenroom.runtime.source import Declarations, Source
from greenroom.sandbox import KeptLoads, Sandbox
from tests.support.refusals import refused
from tests.support.source_programs import BUDGET
from tests.support.sources import source_in

COUNTING = "let n = START; export default function run(call) { return {n: ++n}; }"
ENDLESS = "export default function run(call) { for (;;); }"


def sandbox_with(kept_loads=None):
    memory_bytes = BUDGET.memory_bytes
    return closing(Sandbox(max_memory_bytes=memory_bytes, concurrent_runs=1, kept_loads=kept_loads))


def load(sandbox, text, *, wasi="strict", memory_bytes=BUDGET.memory_bytes, transactional=False):
    source, declarations = Source(**source_in("javascript", text)), Declarations(transactional)
    return sandbox.load(source, declarations, wasi=wasi, memory_bytes=memory_bytes)


def run(program):
    done = program.run(b'{"arguments":{}}', BUDGET)
    return done.failure.code if done.failure else done.output


def test_stopping_one_sandbox_ends_no_run_of_another():
    with sandbox_with() as stopped, sandbox_with() as other:
        programs = load(stopped, ENDLESS), load(other, ENDLESS)
        with stopped._watchdog.watching(0):  # So it starts new epochs all the while.
            stopped.interrupt()
            assert [run(program) for program in programs] == ["timeout", "out_of_fuel"]


def test_a_kept_load_serves_only_the_same_source_and_settings_and_remembers_no_run():
    kept, text = KeptLoads(), COUNTING.replace("START", "0")
    dated = COUNTING.replace("START", "Date.now() * 0")
    with sandbox_with(kept) as first:
        assert run(load(first, text)) == run(load(first, dated, wasi="frozen")) == b'{"n":1}'
    with sandbox_with(kept) as second:
        assert (program := load(second, text)).is_warm and run(program) == b'{"n":1}'
        assert run(load(second, COUNTING.replace("START", "5"))) == b'{"n":6}'
        assert b'"operations"' in run(load(second, text, transactional=True))
        with refused("validation_error", "source", "frozen"):
            load(second, dated)
        with refused("validation_error", "memory_limit_bytes", "to start"):
            load(second, text, memory_bytes=MIB // 4)
