"""CPython's own tests of `decimal`, `json`, `datetime` and `re`, in the sandbox.

They come from the `test` package of an installed Python 3.13, the newest that Greenroom runs on.
"""

import json
import os
import re
import subprocess
from collections import Counter
from pathlib import Path

import pytest

from greenroom.runtime.limits import MIB
from greenroom.runtime.runs import FROZEN, Budget
from tests.support.marks import long_run
from tests.support.source_programs import in_sandbox
from tests.support.sources import source_in

pytestmark = long_run

BUDGET = Budget(fuel=10**11, memory_bytes=128 * MIB, output_bytes=MIB, seconds=120)

# The modules with the tests, and what else they need.
SUITES = {
    "decimal": ("test_decimal.py", "decimaltestdata/*"),
    "json": ("test_json/test_*.py", "test_json/__init__.py"),
    "datetime": ("test_datetime.py", "datetimetester.py"),
    "re": ("test_re.py", "re_tests.py"),
}
KNOWN_FAILURES = {
    "They fail on a native 3.14 too, which has changed since": (
        "test_strptime|TestTimeTZ_Fast.test_zones|test_other_escapes|test_string_boundaries"
    ),
    "The stand-in for utcnow does not warn that it is deprecated": (
        r"_Fast\.test_(extra_attributes|subclass_now|utcnow|tzinfo_now|tzinfo_utcnow)"
    ),
    "Recursion in C is a trap": r"Recursion\.test_(endless|highly_nested)\w+",
    "It needs more than the memory limit": "CIBMTestCases.test_extra",
    "It asks for a stopwatch": "test_search_anchor_at_beginning",
    "A module's warning names the importer as its place": "test_deprecated_modules",
}


@pytest.fixture(scope="module")
def package():
    python = os.environ.get("GREENROOM_TEST_CPYTHON") or "python3.13"
    command = [python, "-I", "-c", "import test.re_tests; print(*test.__path__)"]
    return Path(
        subprocess.run(command, stdout=subprocess.PIPE, text=True, check=True).stdout.strip()
    )


def source_of(package, tests, helpers):
    def matching(*patterns):
        found = sorted(path for pattern in patterns for path in package.glob(pattern))
        return {path.relative_to(package.parent).as_posix(): path.read_text() for path in found}

    files = matching(tests, helpers, "__init__.py", "support/*.py")
    modules = [path.removesuffix(".py").replace("/", ".") for path in matching(tests)]
    files["chosen.py"] = f"MODULES = {modules}\nFILES = {list(files)}"
    return source_in("python", Path(__file__).with_name("cpython_runner.py").read_text(), **files)


def answer(program, **arguments):
    done = program.run(json.dumps({"arguments": arguments}).encode(), BUDGET, FROZEN)
    if done.failure:
        return {"outcome": "failed", "why": done.failure.text}
    return json.loads(done.output)


@pytest.mark.parametrize("module", SUITES)
def test_only_the_known_tests_fail(package, module):
    with in_sandbox(source_of(package, *SUITES[module]), wasi="frozen") as program:
        names = answer(program)["names"]
        answers = [(name, answer(program, index=index)) for index, name in enumerate(names)]
    counts = Counter(each["outcome"] for _, each in answers)
    print(f"\n{module}: {dict(counts)}")
    known = re.compile(f"({'|'.join(KNOWN_FAILURES.values())})$")
    failures = {name: each["why"] for name, each in answers if each["outcome"] == "failed"}
    assert {name: why for name, why in failures.items() if not known.search(name)} == {}
    assert counts["passed"] > 0.8 * len(names)
