"""`greenroom new`, `run`, `deploy` and `prepare`, for functions from source."""

import json
import os
import subprocess
import sys

import pytest

from greenroom.cli.authoring.projects import INTERPRETED
from tests.support.commands import command, report
from tests.support.guests import EXAMPLES
from tests.support.projects import project
from tests.support.servers import run_command


@pytest.fixture
def database_url(sqlite_url):
    return sqlite_url


def test_a_new_project_runs_at_once_and_passes_its_test(tmp_path):
    most = {"lines": [{"quantity": 9999, "unit_cents": 10**8 - 1}] * 999, "discount_percent": 99}
    for language in INTERPRETED:
        folder = tmp_path / f"total-{language}"
        assert "make" not in command("new", folder, "--language", language).stdout.split()
        assert report(folder)["output"] == {"discount_cents": 742, "total_cents": 4207}
        assert report(folder, json.dumps(most))["output"]["total_cents"] == 9_989_000_900_110
    tests = [sys.executable, "-m", "pytest", "-p", "no:trio"]
    assert "6 passed" in subprocess.run(tests, cwd=tmp_path, capture_output=True, text=True).stdout


@pytest.mark.skipif(not os.environ.get("GREENROOM_TEST_TEMPLATES"), reason="run `make templates`")
@pytest.mark.parametrize("language", INTERPRETED)
def test_a_new_project_builds_in_its_type_checker_which_knows_call(language, tmp_path):
    command("new", tmp_path / "f", "--language", language)
    tsc = ["npx", "--yes", "--package", "typescript", "tsc", "--project"]
    checker = {
        "python": [sys.executable, "-m", "mypy", "--strict", "."],
        "typescript": [*tsc, "tsconfig.json"],
        "javascript": [*tsc, "jsconfig.json"],
    }[language]
    subprocess.run(checker, cwd=tmp_path / "f", check=True)
    [main] = tmp_path.glob("f/main.*")
    main.write_text(main.read_text().replace("call.arguments", "call.argumnets"))
    assert b"argumnets" in subprocess.run(checker, cwd=main.parent, capture_output=True).stdout


@pytest.mark.parametrize("example", ["checkout-python", "checkout-typescript"])
def test_run_reads_a_counter_and_shows_the_writes(example):
    shown = command("run", EXAMPLES / example).stdout
    assert "number: the counter orders of orders" in shown
    for line in ('put stock/MUG = {"left":7}', "put orders/O-1", "delete carts/k-204"):
        assert line in shown

    cart = {"lines": [{"sku": "MUG", "quantity": 1, "price_cents": 850}]}
    reads = {
        "cart": {"key": "k", "data": cart, "etag": "e"},
        "stock": [{"key": "MUG", "data": {"left": 5}, "etag": "e"}],
        "number": {"datastore": "orders", "counter": "orders", "next": 501},
    }
    given = json.dumps({"reads": reads})
    assert (
        "put orders/O-501" in command("run", EXAMPLES / example, "--input", "-", input=given).stdout
    )


def test_run_shows_prints_and_the_place_of_a_mistake(tmp_path):
    code = 'def run(call):\n    print("so far")\n    return {"n": 6 // call.arguments["by"]}\n'
    failed = command("run", project(tmp_path, code), '{"by": 0}')
    assert failed.exit_code == 1
    for shown in ("so far", 'File "main.py", line 3', "by zero", "executor_failed"):
        assert shown in failed.stdout
    assert report(tmp_path / "main.py", '{"by": 2}')["output"] == {"n": 3}

    refused = command("run", project(tmp_path, "\ndef run(call)\n    pass\n"))
    [line] = refused.stderr.splitlines()
    assert refused.exit_code == 1 and "main.py" in line and "line 2" in line
    assert "source_bytes" in command("run", tmp_path, "--limit", "source_bytes=9").stderr


async def test_deploy_follows_every_file_and_run_counts_the_servers_fuel(remote, tmp_path):
    code = "from common.rates import VAT\n\ndef run(call):\n    return {'vat': VAT}\n"
    folder = project(tmp_path / "f", code, 'include = ["../common"]')
    (tmp_path / "common").mkdir()
    (rates := tmp_path / "common/rates.py").write_text("VAT = 21\n")
    assert (await remote("deploy", folder)).stdout == "Deployed f, version 1.\n"

    (folder / "main.py").write_text(code, "utf-8-sig", newline="\r\n")
    (folder / "test_f.py").write_text("import pytest")
    assert (await remote("deploy", folder)).stdout == "Unchanged: f, version 1.\n"

    rates.write_text("VAT = 9\n")
    assert (await remote("deploy", folder)).stdout == "Deployed f, version 2.\n"
    answer = json.loads((await remote("call", "f", "--json")).stdout)
    assert (answer["text"], answer["fuel_used"]) == ('{"vat":9}', report(folder)["fuel_used"])

    for content, cause in [("VAT = (", "common/rates.py"), ("#" * 2**20, "is common/rates.py")]:
        rates.write_text(content)
        refused = await remote("deploy", folder)
        assert refused.exit_code == 1 and cause in refused.stderr


async def test_prepare_says_what_it_does_and_spares_the_first_run(tmp_path):
    variables = os.environ | {"XDG_CACHE_HOME": str(tmp_path / "cache")}
    prepared = await run_command("prepare", "javascript", env=variables)
    assert prepared.stdout == "Ready: javascript\n" and "interpreter" in prepared.stderr

    (main := tmp_path / "main.js").write_text("export default () => ({ n: 1 });")
    first = await run_command("run", main, "{}", env=variables)
    assert '{"n":1}' in first.stdout and first.stderr == ""
