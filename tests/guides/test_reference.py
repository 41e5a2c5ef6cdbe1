"""The examples of the reference pages. All are parsed, and the quick ones are run as written."""

import ast
import inspect
import json
import re
import shlex
import shutil
import tomllib

import click
import trio

import greenroom
from greenroom.cli import main
from greenroom.testing import open_scratch
from tests.support.access import Issuer
from tests.support.apps import imported
from tests.support.furnishing import lines_of, load, written
from tests.support.manual import ROOT, blocks, printed, write_examples
from tests.support.marks import sqlite_only, unavailable
from tests.support.remembering import INJECTION, log_in, remember
from tests.support.servers import serving

REFERENCE = ROOT / "docs" / "reference"
PAGES = sorted(REFERENCE.glob("*.md"))


def example(page, language, having=""):
    """The first block that has this text."""
    return next(each for each in blocks(REFERENCE / f"{page}.md", language) if having in each)


def compiled(text):
    return compile(text, "the example", "exec", ast.PyCF_ALLOW_TOP_LEVEL_AWAIT)


async def run(page, having, **names):
    """Runs a Python example with these names, and returns all that it then has."""
    if inspect.iscoroutine(running := eval(compiled(example(page, "python", having)), names)):
        await running
    return names


async def shell(folder, text, url, **variables):
    if not shutil.which("curl"):
        unavailable("install curl")
    text = re.sub(r"(http://)?(localhost|127\.0\.0\.1):8400", url, text)
    settings = [f"{name}={value}" for name, value in {"GREENROOM_URL": url, **variables}.items()]
    curl = 'curl() { command curl --silent --fail-with-body --noproxy "*" "$@"; }\n'
    return await printed(folder, "env", *settings, "sh", "-ec", curl + text)


def test_every_block_parses():
    for page in PAGES:
        for text in blocks(page, "python"):
            compiled(text + "def decorated(): ..." * text.startswith("@app.mutation(callers"))
        for text in blocks(page, "toml"):
            tomllib.loads(text)


def command_lines(page):
    """Each `greenroom` command, and whether it is a whole one or is mentioned in a sentence."""
    for block in blocks(page, r"\w*"):
        for line in re.findall(
            r"""(?m)(?:^|\$ |\| )greenroom ((?:[^\n"']|"[^"]*"|'[^']*')*)""", block
        ):
            yield shlex.split(re.split(r" &&| > | &$", line)[0], comments=True), True
    for line in re.findall(r"`greenroom ([a-z][^`]*)`", page.read_text()):
        yield shlex.split(line), False


def test_every_command_line_is_one_that_the_parser_takes():
    lines = [(page.name, *each) for page in PAGES for each in command_lines(page)]
    assert sum(is_whole for _, _, is_whole in lines) > 30
    for page, words, is_whole in lines:
        command = main
        while isinstance(command, click.Group) and words:
            assert words[0] in command.commands, (page, words)
            command, words = command.commands[words[0]], words[1:]
        flags = {flag for each in command.params for flag in each.opts + each.secondary_opts}
        assert {word for word in words if word.startswith("--")} <= {*flags, "--help"}, page
        if is_whole:
            _, extra, _ = command.make_parser(click.Context(command)).parse_args(words)
            assert not extra, (page, extra)


def test_every_path_into_the_repository_exists():
    for page in PAGES:
        for path in re.findall(
            r"[` ]((?:examples|benchmarks|greenroom)/[\w/-]+\.py)[` ]", page.read_text()
        ):
            assert (ROOT / path).exists(), (page.name, path)


@sqlite_only
async def test_datastores_queries_and_functions_with_a_manifest(runtime, shop, keys, url, tmp_path):
    async def sh(page, having, **variables):
        secrets = dict.fromkeys(("KEY", "ADMIN_KEY", "GREENROOM_KEY"), keys.api_key)
        return await shell(tmp_path, example(page, "sh", having), url, **secrets | variables)

    await run("datastores", "datastores.create", shop=shop)
    await shop.datastores.update("stock", history_days=1)
    assert json.loads(await sh("datastores", "If-None-Match"))["data"] == {"left": 4}
    for name in ("orders", "carts"):
        await shop.datastores.create(name)
    await shop.records.put("carts", "k-204", {"status": "open", "total_cents": 850})

    (tmp_path / "main.py").write_text(example("functions", "python", "def run"))
    manifest = example("functions", "toml") + example("debugging", "toml")
    (tmp_path / "function.toml").write_text(manifest)
    checkout = await shop.functions.create(**greenroom.read_manifest(tmp_path))
    call = (await run("functions", "shop.call", shop=shop))["call"]
    assert call.result == {"placed": True, "order": "O-1"}

    await run("queries", "datastores.update", shop=shop)
    assert json.loads(await sh("queries", "/query"))["sums"] == {"total_cents": 850}
    await sh("datastores", "at_least")
    batch = json.loads(example("datastores", "json", "key_from"))["operations"]
    await shop.datastores.batch([*batch, json.loads(example("datastores", "json", '"add"'))])
    assert await shop.records.get("orders", "O-501")
    assert (await run("datastores", "history", shop=shop))["change"].data == {"left": 19}

    reads = [json.loads(example("queries", "json", name)) for name in ("mugs", "overlapping")]
    arguments = {name: {"type": "string"} for name in ("search", "cursor", "room", "from", "until")}
    fields = greenroom.read_manifest(tmp_path)
    await shop.functions.create(
        **fields
        | {
            "name": "find",
            "reads": reads,
            "writes": [],
            "parameters": {"type": "object", "properties": arguments},
        }
    )
    await shop.functions.create_version(checkout.id, **fields | {"description": "Another."})
    assert json.loads(await sh("debugging", "/replay", FUNCTION_ID=checkout.id))["same"] == 1
    assert "The cart is empty." in await sh("debugging", "--debug")

    making = example("access", "sh", "keys/create").replace("ws_…", keys.workspace_id)
    storefront = json.loads(await shell(tmp_path, making, url, MASTER_KEY=keys.master_key))["data"]
    offered = await (await runtime.authenticate(storefront["secret"])).tools.list()
    assert [tool.name for tool in offered.data] == ["function__checkout"]
    guarded = await Issuer(runtime, keys).handle(policy=json.loads(example("access", "json")))
    assert [each.name for each in (await guarded.datastores.list()).data] == ["stock"]
    for page, having in (
        ("access", "subject-tokens"),
        ("access", "/usage"),
        ("debugging", "/audit"),
        ("timers", "/schedules"),
    ):
        assert json.loads(await sh(page, having))
    assert json.loads(await sh("access", "/audit", REQUEST_ID="r-1"))["data"] == []
    await sh("export", "workspace/export")
    assert lines_of((tmp_path / "shop.jsonl").read_bytes(), "record")


@sqlite_only
async def test_the_export_that_is_shown_is_one_that_would_be_written(runtime):
    text = example("export", "json").replace("ws_…", "ws_1").replace("dsr_…", "dsr_1").encode()
    await load(runtime, text)
    header, *rest = lines_of(await written(runtime.export_workspace, "default"))
    assert header.keys() == lines_of(text)[0].keys()
    assert rest == lines_of(text)[1:]


async def test_memories_and_procedures(sqlite_url):
    async with greenroom.open_runtime(sqlite_url) as runtime:  # With the default embedding model.
        keys, shop = await runtime.init(), await runtime.workspace()
        recalled = (await run("memory", "memories.add", shop=shop))["recalled"]
        assert f'"{recalled.context}"' in example("memory", "python")
        recalled = (await run("models", "memory__add", shop=shop))["recalled"]
        assert "[unverified] I drink green tea." in recalled.result["context"]
        names = await run("procedures", "procedures.create", shop=shop)
        assert f'"{names["hit"].excerpt}"' in example("procedures", "python")

        [memory_id], procedure_id = (
            await remember(shop, "Ann likes tea."),
            names["made"].procedure_id,
        )
        await shop.memories.update(memory_id, INJECTION)
        await shop.procedures.update(procedure_id, content=INJECTION)
        login = {"email": keys.email, "password": keys.password, "workspace_id": keys.workspace_id}
        assert (await run("memory", "review", runtime=runtime, memory_id=memory_id, **login))[
            "item"
        ]
        owner = await log_in(runtime, keys)
        assert (await run("procedures", "review", owner=owner, procedure_id=procedure_id))["item"]


ADDED_TO_THE_SHOP = """
def mark_paid(tx: Tx, number: str) -> None:
    pay(tx, int(number))
"""


async def test_the_shop_with_the_settings_and_callers_of_other_pages(tmp_path, monkeypatch):
    (folder := tmp_path / "shop").mkdir()
    monkeypatch.chdir(tmp_path)
    app = (write_examples(REFERENCE / "apps.md", folder) / "app.py").read_text()
    hook = "from typing import Any\n" + example("hooks", "python") + ADDED_TO_THE_SHOP
    (folder / "app.py").write_text(app + hook)
    settings = [example("project", "toml", "[services"), example("models", "toml", "[toolsets")]
    settings.append(example("models", "toml", "recall").removeprefix("[agents.assistant]"))
    (folder / "greenroom.toml").write_text("\n".join(['app = "app.py"', *settings]))
    names = vars(imported({"files": {"app.py": app}})) | {"open_scratch": open_scratch}
    await run("project", "open_scratch", **names)

    mug = {"name": "Mug", "price": 8.5, "left": 2}
    async with open_scratch(folder, records={"products": {"MUG": mug}}) as scratch:
        ann = scratch.admin.for_person("ann")
        await run("embedding", "move_on_after", **names, trio=trio, ann=ann)
        paid = {"metadata": {"order": "1"}}
        event = {"id": "evt_1", "type": "payment_intent.succeeded", "data": {"object": paid}}
        await scratch.hook("payments", event)
        assert (await scratch.records("orders"))["O-1"]["state"] == "paid"
        async with serving(scratch.runtime) as url:
            key = scratch._keys.api_key
            answer = await shell(folder, example("http", "sh"), url, KEY=key)
        assert json.loads(answer)["result"] == {"value": 8.5}
