"""`greenroom new`, `run`, `deploy` and `call`."""

import json
import os
import shutil
import subprocess

import pytest

from greenroom import read_manifest
from greenroom.cli.authoring.projects import LANGUAGES
from tests.support import guests
from tests.support.commands import command, report
from tests.support.guests import EXAMPLES, PAGE
from tests.support.marks import unavailable

MANIFEST = 'name = "f"\ndescription = "Prijs in € 😀"\nparameters.type = "object"\n'
CART = {"lines": [{"sku": "MUG", "quantity": 3, "price_cents": 850}]}


@pytest.fixture
def database_url(sqlite_url):
    return sqlite_url


def project(folder, module, more=""):
    (folder / "function.toml").write_text(MANIFEST + more, "utf-8")
    (folder / "f.wasm").write_bytes(module)
    return folder


@pytest.mark.parametrize("language", LANGUAGES)
def test_without_its_toolchain_a_new_project_says_what_to_install(language, tmp_path):
    (programs := tmp_path / "bin").mkdir()
    (programs / "make").symlink_to(shutil.which("make"))
    hidden = {
        "PATH": str(programs),
        "MAKEFLAGS": "LIBRARY=",
    }  # Debian's Rust is found off the path.
    made = command("new", tmp_path / "f", "--language", language, env=hidden)
    assert made.exit_code == 0 and LANGUAGES[language].install in made.stdout
    assert "Build it first" in command("run", tmp_path / "f").stderr


@pytest.mark.parametrize("language", LANGUAGES)
def test_a_new_project_builds_and_runs(language, tmp_path, cache):
    if language != "rust" and not os.environ.get("GREENROOM_TEST_TEMPLATES"):
        pytest.skip("run `make templates`")
    if "Install" in command("new", folder := tmp_path / "total", "--language", language).stdout:
        unavailable(LANGUAGES[language].install)
    if language == "rust":  # Cargo compiles the project anew, and keeps its dependencies here.
        (folder / "target").symlink_to(cache.mkdir("cargo"))
    subprocess.run(["make"], cwd=folder, check=True)
    assert report(folder)["output"] == {"discount_cents": 742, "total_cents": 4207}
    most = {"lines": [{"quantity": 10**4, "unit_cents": 10**8}] * 1000, "discount_percent": 99}
    assert report(folder, json.dumps(most))["output"]["total_cents"] == 10**13


async def test_run_counts_the_servers_fuel_and_shows_its_writes(shop):
    await shop.functions.create(**guests.example("tier-price"))
    call = await shop.call("function__tier-price", {"quantity": 12})
    local = report(EXAMPLES / "tier-price", '{"quantity": 12}')
    assert (local["output"], local["fuel_used"]) == (call.result, call.fuel_used)

    shown = command("run", EXAMPLES / "checkout").stdout
    for line in ('put stock/MUG = {"left":7}', "put orders/O-1", "delete carts/k-204"):
        assert line in shown


def test_run_takes_records_or_a_whole_document(tmp_path):
    checkout, records = EXAMPLES / "checkout", tmp_path / "records.json"
    records.write_text(json.dumps({"carts": {"k": CART}, "stock": {"MUG": {"left": 2}}}))
    sold_out = report(checkout, '{"cart": "k"}', "--records", records)
    assert (sold_out["output"]["reason"], sold_out["operations"]) == ("sold_out", [])

    assert report(checkout, '{"cart": "j"}', "--records", records)["reads"] == [
        "cart: carts/j (no such record)",
        "stock: nothing, since `reads.cart.data.lines[*].sku` gave null",
    ]

    stock = [{"key": "MUG", "data": {"left": 5}, "etag": "e"}]
    reads = {"cart": {"key": "k", "data": CART, "etag": "e"}, "stock": stock}
    document = json.dumps({"arguments": {"cart": "k"}, "reads": reads})
    assert (
        'stock/MUG = {"left":2}' in command("run", checkout, "--input", "-", input=document).stdout
    )
    bare = report(checkout / "checkout.wasm", "--input", "-", input=document)
    assert bare["output"]["result"] == {"placed": True, "total_cents": 2550}


def test_run_calls_as_a_person(tmp_path):
    records = tmp_path / "records.json"
    records.write_text('{"products": {"MUG": {"price_cents": 850}}}')
    arguments = '{"sku": "MUG", "quantity": 3}'
    added = report(guests.ADD_TO_CART, arguments, "--records", records, "--person", "ann")
    assert [(each["key"], each["data"]) for each in added["operations"]] == [("ann", CART)]


def test_run_shows_standard_error_and_keeps_to_the_limits(tmp_path):
    complaining = guests.command(
        "(call $write (i32.const 2) (i32.const 16) (i32.const 4)) unreachable",
        definitions=guests.data(16, b"oops"),
    )
    failed = command("run", project(tmp_path, complaining))
    assert failed.exit_code == 1
    assert "Standard error  oops" in failed.stdout and "Failed          trapped" in failed.stdout

    spun = report(project(tmp_path, guests.spinner()), "--limit", "fuel=5000")
    assert (spun["error_code"], spun["fuel_limit"]) == ("out_of_fuel", 5000)
    eaten = report(project(tmp_path, guests.memory_eater(), f"memory_limit_bytes = {16 * PAGE}"))
    assert (eaten["error_code"], eaten["memory_bytes"]) == ("out_of_memory", 16 * PAGE)


def test_a_module_older_than_its_source_gets_a_warning(tmp_path):
    (project(tmp_path, guests.echo()) / "main.c").touch()
    assert command("run", tmp_path).stderr == ""
    os.utime(tmp_path / "f.wasm", (0, 0))
    assert "main.c is newer than f.wasm" in command("run", tmp_path).stderr


def test_a_manifest_reads_the_same_however_it_was_saved(tmp_path):
    clean = read_manifest(project(tmp_path, guests.echo()))
    as_json = json.dumps(
        {key: clean[key] for key in ("name", "description", "parameters")}, indent=1
    )
    for name, text in [("w.toml", MANIFEST), ("w.JSON", as_json)]:
        (tmp_path / name).write_text(text, "utf-8-sig", newline="\r\n")
        assert read_manifest(tmp_path / name) == clean


def test_a_mistake_gets_one_line_that_names_it(tmp_path):
    folder = project(tmp_path, guests.echo())
    for name, content in {
        "typo.toml": (MANIFEST + "write = []").encode(),
        "broken.toml": (MANIFEST + "writes = [").encode(),
        "ansi.toml": 'name = "é"'.encode("cp1252"),
        "text.wasm": b"(module)",
        "late.toml": b'[parameters]\ntype = "object"\nwrites = []',
        "flat.json": b'{"MUG": {"left": 1}}',
    }.items():
        (folder / name).write_bytes(content)
    for arguments, cause in [
        (["new", folder], "exists already"),
        (["new", folder / "two words", "--language", "c"], "letters, digits"),
        (["run", folder / "absent"], "no such manifest"),
        (["run", folder / "typo.toml"], "write is not a known field"),
        (["run", folder / "broken.toml"], "not valid TOML"),
        (["run", folder / "ansi.toml"], "Save it as UTF-8"),
        (["run", folder / "text.wasm", "{}"], "WebAssembly"),
        (["run", folder, "{quantity: 1}"], "not valid JSON"),
        (["run", folder, "[1]"], "must be a JSON object"),
        (["run", folder, "@absent.json"], "absent.json"),
        (["run", folder, "--records", folder / "flat.json"], "shape"),
        (["run", folder, "--input", folder / "flat.json"], "this one has 'MUG'"),
        (["run", folder / "late.toml"], "Move it above"),
        (["run", folder, "flat.json"], "@flat.json"),
        (["deploy", folder / "f.wasm"], "Name its manifest"),
        (["deploy", folder], "GREENROOM_KEY"),
    ]:
        ended = command(*arguments, env={"GREENROOM_KEY": None})
        [line] = ended.stderr.splitlines()
        assert ended.exit_code != 0 and cause in line, arguments


@pytest.mark.parametrize("padding", [0, 786_000, 900_000], ids=["inline", "refused", "uploaded"])
async def test_deploy_changes_nothing_when_nothing_changed(padding, remote, shop, tmp_path):
    module = guests.answering({"n": 1}, definitions=f'(data "{"x" * padding}")')
    folder = project(tmp_path, module)
    assert (await remote("deploy", folder)).stdout == "Deployed f, version 1.\n"
    trail = await shop.audit.list()
    assert (await remote("deploy", folder)).stdout == "Unchanged: f, version 1.\n"
    assert await shop.audit.list() == trail

    project(tmp_path, module, 'writes = ["stock"]')
    deployed = (await remote("deploy", folder)).stdout
    assert "version 2" in deployed and "needs the datastore stock" in deployed
    [function] = (await shop.functions.list()).data
    await shop.functions.update(function.id, live_version=1)
    assert "Version 1 is the live one" in (await remote("deploy", folder)).stdout
    assert (await shop.files.list()).data == []
    assert (await remote("call", "f")).stdout == '{"n": 1}\n'


async def test_call_can_be_rehearsed_and_repeated(remote, shop, tmp_path):
    await remote("deploy", EXAMPLES / "checkout")
    for name in ("carts", "stock", "orders"):
        await shop.datastores.create(name)
    await shop.records.put("carts", "k", CART)
    await shop.records.put("stock", "MUG", {"left": 4})
    (file := tmp_path / "cart.json").write_text('{"cart": "k"}\r\n', "utf-8-sig")

    assert '"placed":true' in (await remote("call", "checkout", f"@{file}", "--dry-run")).stdout
    for is_replay in (False, True):
        flags = ["--idempotency-key", "once", "--json"]
        answer = json.loads((await remote("call", "function__checkout", f"@{file}", *flags)).stdout)
        assert (answer["status"], answer["idempotent_replay"]) == ("succeeded", is_replay)
    assert (await shop.records.get("stock", "MUG")).data == {"left": 1}

    for arguments, cause in [(["checkout"], "invalid_arguments"), (["chekout"], "chekout")]:
        failed = await remote("call", *arguments)
        assert (failed.exit_code, failed.stdout) == (1, "") and cause in failed.stderr


async def test_call_as_a_person(remote, shop):
    await remote("deploy", guests.ADD_TO_CART)
    for name in ("carts", "products"):
        await shop.datastores.create(name)
    await shop.records.put("products", "MUG", {"price_cents": 850})
    await remote("call", "add_to_cart", '{"sku": "MUG", "quantity": 3}', "--person", "ann")
    assert (await shop.records.get("carts", "ann")).data == CART


def test_run_says_what_an_add_would_change(tmp_path):
    add = {"op": "add", "datastore": "stock", "key": "MUG", "field": "left", "by": -2}
    module = guests.answering({"result": {}, "operations": [add]})
    folder = project(tmp_path, module, 'writes = ["stock"]')
    (records := tmp_path / "records.json").write_text('{"stock": {"MUG": {"left": 5}}}')
    assert 'stock/MUG = {"left":3}' in command("run", folder, "{}", "--records", records).stdout
    given = '{"arguments": {}, "reads": {}}'
    assert "add stock/MUG left -2" in command("run", folder, "--input", "-", input=given).stdout
