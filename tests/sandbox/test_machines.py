"""What keeping and resetting machines costs, and when a program is ready to run at once."""

import json
import resource
from contextlib import closing, contextmanager
from pathlib import Path

import pytest
from click.testing import CliRunner
from msgspec.structs import replace

from greenroom.cli import main
from greenroom.runtime.limits import MIB
from greenroom.runtime.source import Declarations, Source
from greenroom.sandbox import Sandbox, lists_written_pages
from greenroom.sandbox.interpreters.pages import PAGE, written_pages
from tests.support.source_programs import BUDGET
from tests.support.sources import source_in

needs_the_list = pytest.mark.skipif(not lists_written_pages(), reason="No list of written pages.")

# It reports one byte of a large table, and then overwrites it.
TABLE = """
    table = bytearray(b"x") * (8 << 20)

    def run(call):
        at = call.arguments["at"]
        found, table[at] = table[at], 0
        return {"found": chr(found)}
"""


@contextmanager
def loader(find_written=written_pages):
    limit = BUDGET.memory_bytes
    sandbox = Sandbox(max_memory_bytes=limit, concurrent_runs=1, find_written=find_written)
    with closing(sandbox):
        yield lambda code: sandbox.load(
            Source(**source_in("python", code)), Declarations(), wasi="strict", memory_bytes=limit
        )


def run(program, budget=BUDGET, **arguments):
    return program.run(json.dumps({"arguments": arguments}).encode(), budget)


def assert_the_table_is_put_back(program):
    for at in [0, 5 * MIB, 0, 8 * MIB - 1, 5 * MIB, 8 * MIB - 1]:
        assert run(program, at=at).output == b'{"found":"x"}'


@needs_the_list
def test_a_large_snapshot_is_put_back_at_the_cost_of_what_was_written():
    lists = []

    def note(machine):
        lists.append(written_pages(machine))
        return lists[-1]

    with loader(note) as load:
        assert_the_table_is_put_back(load(TABLE))
    assert lists[-1].count(1) * PAGE < 4 * MIB


def test_a_list_that_cannot_always_be_read_leaves_nothing_behind():
    lists = []

    def every_other(machine):
        lists.append(None if len(lists) % 2 else written_pages(machine))
        return lists[-1]

    with loader(every_other) as load:
        assert_the_table_is_put_back(load(TABLE))


def test_a_snapshot_is_put_back_where_no_file_can_be_written():
    limits = resource.getrlimit(resource.RLIMIT_FSIZE)
    with loader() as load:
        program = load(TABLE)
        resource.setrlimit(resource.RLIMIT_FSIZE, (4 * MIB, limits[1]))
        try:
            run(program, at=0)
        finally:
            resource.setrlimit(resource.RLIMIT_FSIZE, limits)
        assert_the_table_is_put_back(program)


@needs_the_list
def test_a_machine_holds_no_descriptor_and_its_file_goes_with_it():
    def mappings():
        lines = Path("/proc/self/maps").read_text().splitlines()
        return {line for line in lines if "greenroom-snapshot" in line}

    before = mappings()
    with loader() as load:
        run(load(TABLE), at=0)
        assert mappings() - before
        files = [str(link.resolve()) for link in Path("/proc/self/fd").iterdir()]
        assert not [file for file in files if "greenroom-snapshot" in file]
    assert mappings() <= before


def test_a_dozen_busy_programs_keep_their_machines_where_no_pages_are_listed():
    with loader(lambda _: None) as load:
        programs = [load(f"def run(call): return {{'n': {n}}}") for n in range(12)]
        for program in programs:
            run(program), run(program)
        assert all(program.is_warm for program in programs)


def test_a_source_is_warm_while_it_has_an_idle_machine():
    with loader() as load:
        program = load("def run(call):\n    while call.arguments: pass\n    return {}")
        assert not program.is_warm
        for _ in range(5):
            run(program)
        assert program.is_warm
        stopped = run(program, replace(BUDGET, fuel=1_000_000), spin=True)
        assert stopped.failure.code == "out_of_fuel" and not program.is_warm


def test_operations_are_the_same_whenever_the_function_looks_at_them():
    code = """
        from decimal import Decimal

        def run(call):
            data, numbers = {"n": (Decimal("1.0"),), 2: "é"}, []
            for turn in range(3):
                if turn == call.arguments["look_at"]:
                    assert len(call.operations) == 2 * turn
                call.put("d", "k", data)
                data["n"] += (turn,)
                numbers.append(call.counter("d", "c"))
                try:
                    call.put("d", "k", {"bad": {turn}})
                except TypeError:
                    numbers.append("refused")
            return {"numbers": numbers}
    """
    reads = {"number": {"counter": "c", "next": 7}}
    source, declared = Source(**source_in("python", code)), Declarations(True, (("number", "d"),))
    with closing(Sandbox(max_memory_bytes=BUDGET.memory_bytes, concurrent_runs=1)) as sandbox:
        program = sandbox.load(source, declared, wasi="strict", memory_bytes=BUDGET.memory_bytes)
        inputs = [json.dumps({"arguments": {"look_at": n}, "reads": reads}) for n in range(4)]
        (output,) = {program.run(stdin.encode(), BUDGET).output for stdin in inputs}
    output = json.loads(output)
    assert output["result"] == {"numbers": [7, "refused", 8, "refused", 9, "refused"]}
    assert [operation["data"] for operation in output["operations"][::2]] == [
        {"n": ["1.0", *range(turn)], "2": "é"} for turn in range(3)
    ]


def test_check_says_how_a_run_is_undone(sqlite_url):
    report = CliRunner().invoke(main, ["check", "--database", sqlite_url]).stdout
    way = "only the pages that it wrote" if lists_written_pages() else "all of the memory"
    assert f"each run is undone by copying back {way}" in report
