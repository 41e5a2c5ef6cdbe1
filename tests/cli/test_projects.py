"""`greenroom.toml`, and `greenroom deploy` of it."""

import json

import pytest

from greenroom import GreenroomError
from greenroom.manifests.projects import read_project
from tests.support import guests, timers
from tests.support.projects import edit

PROJECT = """\
functions = ["functions/*"]

[datastores.orders]
description = "Commandes payées"
schema = "schemas/order.json"
indexes = [
  { fields = ["customer"] },
]

[datastores.products]
sample = { file = "products.csv", key = "sku" }

[toolsets.shop]
tools = [{ type = "tool", name = "function__ping", alias = "hello" }]

[webhooks.mail]
url = "${MAIL_HOOK_URL}"
datastore = "orders"
"""
MANIFEST = 'name = "ping"\ndescription = "Answers."\nparameters.type = "object"\n'


@pytest.fixture
def database_url(sqlite_url):
    return sqlite_url


@pytest.fixture
def folder(tmp_path, monkeypatch):
    monkeypatch.setenv("MAIL_HOOK_URL", "https://mail.test/t0ken")
    files = {
        "greenroom.toml": PROJECT.encode(),
        "schemas/order.json": b'{"required": ["customer"]}',
        "products.csv": b"sku,name\n007,Mug\n",
        "functions/ping/function.toml": MANIFEST.encode(),
        "functions/ping/ping.wasm": guests.answering({"pong": 1}),
        "functions/common/money.py": b"",
        "functions/README.md": b"",
    }
    for name, content in files.items():
        (file := tmp_path / "shop" / name).parent.mkdir(parents=True, exist_ok=True)
        file.write_bytes(content)
    return tmp_path / "shop"


async def test_deploy_plans_applies_and_prunes(folder, remote, shop):
    await shop.datastores.create("old")
    plan = (await remote("deploy", folder, "--plan")).stdout
    assert '+ datastore orders\n    description: "Commandes payées"\n' in plan
    assert plan.endswith(
        "old: not in the project, and left alone\nPlanned 5 changes. None was made.\n"
    )
    made = (await remote("deploy", folder / "greenroom.toml")).stdout
    assert "secret, shown only now: whsec_" in made and "t0ken" not in made
    assert (await shop.tools.call(name="hello", toolset="shop")).result == {"pong": 1}
    assert (await shop.webhooks.get("mail")).url == "https://mail.test/t0ken"
    assert (await shop.records.list("products")).data == []  # Samples never reach a server.
    assert (await remote("deploy", folder)).stdout.endswith("Nothing to change.\n")

    edit(folder / "schemas/order.json", '"customer"', '"total"')
    changed = (await remote("deploy", folder)).stdout
    assert '~ datastore orders\n    schema.required: ["customer"] -> ["total"]\n' in changed
    (folder / "greenroom.toml").rename(folder / "staging.toml")
    pruned = await remote("deploy", folder / "staging.toml", "--prune", "--json")
    deleted = {"kind": "datastore", "name": "old", "action": "delete", "fields": []}
    assert json.loads(pruned.stdout)["changes"] == [deleted]


async def test_commands_lose_pending_timers_only_with_the_flag(folder, remote, shop):
    async def needs_the_flag(*arguments):
        refused = await remote(*arguments)
        assert refused.exit_code == 1 and "1 pending timer of the function" in refused.stderr
        done = await remote(*arguments, "--discard-pending")
        assert done.exit_code == 0
        return done.stdout

    await timers.furnish(shop)
    await timers.hold(shop, timers.schedule("a", after_ms=3_600_000))
    edit(folder / "functions/ping/function.toml", '"ping"', '"release"\nmodule = "ping.wasm"')
    await needs_the_flag("deploy", folder / "functions/ping")
    await remote("activate", "release", 1)
    await needs_the_flag("activate", "release", 2)
    edit(folder / "functions/ping/function.toml", '"release"', '"ping"')
    assert "would be dropped" in await needs_the_flag("deploy", folder, "--prune", "--plan")
    assert "will be dropped" in await needs_the_flag("deploy", folder, "--prune")


async def test_a_flag_for_the_other_kind_of_target_is_refused(folder, remote, shop):
    assert (await remote("deploy", folder / "functions/ping", "--plan")).exit_code == 2
    assert (await remote("deploy", folder, "--no-activate")).exit_code == 2
    assert (await shop.functions.list()).data == []


@pytest.mark.parametrize(
    ("name", "old", "new", "said"),
    [
        ("greenroom.toml", "indexes", "indexs", "toml:6: datastores.orders.indexs is not a known"),
        ("greenroom.toml", "__ping", "__pong", "toml:14: In the toolset 'shop': There is no tool"),
        ("greenroom.toml", "MAIL_HOOK", "NO_SUCH", "toml:17: The environment has no variable NO_S"),
        ("greenroom.toml", "[toolsets.", "[toolset.", "toml:13: toolset is not a part"),
        ("greenroom.toml", "[toolsets.shop]", "[[toolsets]]", "toml:13: toolsets must be tables"),
        ("greenroom.toml", "functions/*", "function/*", "toml:1: No folder with a function.toml"),
        (
            "greenroom.toml",
            "functions/*",
            "functions\\*",
            "line 1, column 26). Write a path with /",
        ),
        ("greenroom.toml", "schemas/order", "schemas\\new", "Write a path with /"),
        ("greenroom.toml", '"orders"', "“orders”", "Type straight quotes"),
        ("greenroom.toml", "key =", "column =", "toml:11: datastores.products.sample.column is"),
        ("greenroom.toml", "url =", "functions = []\nurl =", "toml:17: functions is inside"),
        pytest.param("greenroom.toml", PROJECT, "", "greenroom.toml: It is empty", id="empty"),
        ("schemas/order.json", "]}", "],}", "order.json is not valid JSON"),
        ("functions/ping/function.toml", "description", "about", "function.toml:2: about is not"),
        ("functions/ping/function.toml", '"object"', '"array"', "function.toml:3: In the function"),
    ],
)
async def test_a_mistake_is_shown_with_its_file_and_line(folder, remote, name, old, new, said):
    edit(folder / name, old, new)
    refused = await remote("deploy", folder)
    assert refused.exit_code == 1 and said in refused.stderr


def test_a_project_saved_on_windows_reads_the_same(folder):
    plain = read_project(folder).fields
    text = PROJECT.replace('"functions/*"', r"'functions\*'").replace("schemas/", "schemas\\\\")
    (folder / "greenroom.toml").write_text(text, "utf-8-sig", newline="\r\n")
    (folder / "schemas/order.json").write_text('{"required": ["customer"]}\r\n', "utf-16")
    assert read_project(folder).fields == plain
    for encoding in ("utf-16", "utf-16-le", "cp1252"):
        (folder / "greenroom.toml").write_text(PROJECT, encoding)
        with pytest.raises(GreenroomError, match="Save it as UTF-8"):
            read_project(folder)


def test_no_function_is_passed_over_in_silence(folder):
    (copy := folder / "functions/ping copy").mkdir()
    (copy / "ping.wasm").write_bytes(b"")
    (copy / "function.toml.txt").write_text(MANIFEST)
    with pytest.raises(GreenroomError, match=r"function\.toml\.txt must be named function\.toml"):
        read_project(folder)
    (copy / "function.toml.txt").rename(copy / "function.toml")
    with pytest.raises(GreenroomError, match="has the name 'ping' too"):
        read_project(folder)


def test_a_schema_and_a_doubled_dollar_are_not_filled_in(tmp_path):
    text = '[datastores.d]\ndescription = "$${A} $5"\nschema.description = "${A}"\n'
    (tmp_path / "greenroom.toml").write_text(text)
    stored = {"description": "${A} $5", "schema": {"description": "${A}"}}
    assert read_project(tmp_path).fields["datastores"] == {"d": stored}
