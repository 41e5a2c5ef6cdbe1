"""An author's commands on an app: `new`, `run`, `deploy` and `dev`, and `connect` beside them."""

import json
import re
import subprocess
import sys
from functools import partial
from pathlib import Path

import pytest
import trio

import greenroom
from greenroom.dev_folder import DevFolder
from tests.support.commands import command, report
from tests.support.dev import dev_process
from tests.support.projects import edit

LOTTERY = '''

@app.mutation(internal=True)
def restock(tx: Tx, sku: str) -> None:
    tx.put(products, sku, Product("New", Decimal(1), 5))
    tx.require_approval({"sku": sku})


@app.mutation()
def draw(tx: Tx) -> str:
    """A ticket."""
    import uuid

    tx.get(products, "MUG")
    return f"{uuid.uuid4()} {tx.now}"
'''

TIMERS = """

@app.mutation(internal=True)
def plan(tx: Tx, left: int) -> None:
    from datetime import timedelta

    tx.put(products, "CAP", Product("Cap", Decimal(1), left))
    tx.schedule(plan.bind(1), after=timedelta(days=1), key="a/1")
    tx.schedule(plan.bind(2), after=timedelta(days=1))
    tx.unschedule(plan, "b")
"""


@pytest.fixture
def folder(tmp_path, monkeypatch):
    monkeypatch.delenv("GREENROOM_URL", raising=False)
    monkeypatch.delenv("GREENROOM_KEY", raising=False)
    assert "greenroom dev" in command("new", tmp_path / "my shop").stdout
    monkeypatch.chdir(tmp_path / "my shop")
    return Path.cwd()


def add_lottery(folder):
    (folder / "app.py").write_text((folder / "app.py").read_text() + LOTTERY)


def test_a_new_app_passes_its_own_tests(folder):
    done = subprocess.run([sys.executable, "-Pm", "pytest", "-q"], capture_output=True, text=True)
    assert "3 passed" in done.stdout, done.stdout


def test_run_takes_the_name_of_an_apps_function(folder):
    add_lottery(folder)
    bought = report("buy", '{"sku": "MUG", "quantity": 2}', "--person", "ann")
    assert bought["output"]["total"] == 17
    assert bought["reads"][0].startswith("products/MUG: {")
    assert sorted(each["op"] for each in bought["operations"]) == ["counter", "put", "put"]

    hat = {"products": {"HAT": {"name": "Hat", "price": 1, "left": 0}}}
    Path("records.json").write_text(json.dumps(hat))
    refused = command("run", "buy", '{"sku": "HAT"}', "--person=ann", "--records=records.json")
    assert refused.exit_code == 1
    assert "sold_out: Only 0 left." in refused.stdout

    Path("greenroom.toml").unlink()
    waiting = report("restock", '{"sku": "CAP"}')
    assert waiting["approval"] == {"shown": {"sku": "CAP"}}
    assert [each["key"] for each in waiting["operations"]] == ["CAP"]
    assert report("my_orders", "--person=ann")["reads"] == ["a query of orders: no records"]
    assert "Add --person ID" in command("run", "my_orders").stderr
    assert "no function 'bye'. It has buy, my_orders" in command("run", "bye").stderr
    assert "app.py is an app" in command("run", "app.py").stderr


def test_run_speaks_in_the_authors_words(folder):
    (folder / "app.py").write_text((folder / "app.py").read_text() + TIMERS)
    assert "name one of its functions" in command("run", "app.py").stderr
    ran = command("run", "plan", '{"left": 1}')
    assert "project's samples" in ran.stderr and "--records" in ran.stderr
    when = r'schedule plan {"left":\d} at 2[\d: -]+ UTC'
    assert re.search(rf"{when}, with the key 'a/1'\n +{when}\n", ran.stdout), ran.stdout
    assert "unschedule plan, with the key 'b'" in ran.stdout
    failed = report("plan", '{"left": -1}')
    assert re.match(r"app.py, line \d+: put in products, for the key 'CAP',", failed["error"])
    assert "first" not in failed["output"]


async def test_dev_serves_an_app_to_commands_and_to_connect(folder, monkeypatch):
    def run(*arguments):
        return trio.to_thread.run_sync(partial(command, *arguments))

    app = folder / "app.py"
    add_lottery(folder)
    (folder / "rules.py").write_text("MOST = 1\n")
    async with dev_process(folder) as dev:
        await dev.until("Loaded 2 sample records into products")
        monkeypatch.chdir(folder / "data")
        async with greenroom.connect_async() as shop:
            drawn = await shop.call("function__draw")
            await shop.datastores.create("stray")
        # A key of the user's own is not sent to it, nor its key to another address.
        with greenroom.connect(key="grk_mine") as other:
            assert not str(other._session.settings.url).startswith(dev.url)
        with pytest.raises(greenroom.GreenroomError, match="key"):
            await greenroom.connect_async(dev.url).whoami()
        monkeypatch.chdir(folder)

        again = await run("run", "draw", "--call", drawn.id, "--json")
        assert json.loads(again.stdout)["output"] == drawn.result

        edit(app, 'tx.get(products, "MUG")', 'tx.get(products, "TEE")')
        await dev.until(r"~ app\n    code: \w+ -> \w+, in a new version of 5 functions\n")
        await dev.until("datastore stray: not in the project")
        unread = await run("run", "--call", drawn.id)
        assert "needs products/TEE, and the call did not read the same" in unread.stderr
        assert "leave out --call" in unread.stderr

        (folder / "rules.py").write_text("\nMOST = \n")
        await dev.until(r"rules\.py, line 2: SyntaxError")
        (folder / "rules.py").write_text("MOST = 2\n")
        await dev.until("The mistake is mended")
        assert dev.printed.count("stray") == 1

        long = "Order a product. " + "It is sent by post. " * 9
        edit(app, "Order a product for the customer.", f"{long}In May. {long}")
        await dev.until("Deployed")
        copy = folder.with_name("copy.py")
        copy.write_text(app.read_text().replace("In May", "In June"))
        (other := folder.with_name("other")).mkdir()
        copy.rename(other / "app.py")
        plan = (await run("deploy", other, "--plan")).stdout.splitlines()
        assert plan[0] == "~ function buy"
        assert plan[1].startswith("    description: ...")
        assert "In May." in plan[1]
        assert "In June." in plan[1]
        assert plan[2] == "~ app"

    # A server that was killed leaves its address behind.
    DevFolder(folder).write("server", {"url": dev.url, "key": dev.key})
    with pytest.raises(greenroom.GreenroomError, match="key"):
        greenroom.connect()
