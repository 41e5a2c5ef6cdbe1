"""The commands of the guide to production, on PostgreSQL. No test builds the image."""

import re
import shlex
from functools import partial

import pytest
import trio

from greenroom.cli import main
from greenroom.storage.knowledge.search import hub
from tests.support.commands import command
from tests.support.databases import tables_of
from tests.support.manual import ROOT, blocks, write_examples
from tests.support.seams import open_in
from tests.support.servers import serving

GUIDE = ROOT / "docs" / "guides" / "go-to-production.md"


@pytest.mark.new_database
async def test_a_new_database_gets_an_account_and_an_app(postgres_url, tmp_path, monkeypatch):
    monkeypatch.chdir(write_examples(GUIDE.with_name("keep-a-page-current.md"), tmp_path))
    monkeypatch.setenv("GREENROOM_DATABASE", postgres_url)
    monkeypatch.setenv("GREENROOM_SECRET_KEY", command("secret-key", "new").stdout.strip())
    _, starting, deploying = (block.splitlines() for block in blocks(GUIDE, "sh"))

    async def typed(line):
        result = await trio.to_thread.run_sync(partial(command, *shlex.split(line)[1:]))
        assert result.exit_code == 0, result.output
        return result.stdout

    check, init, *slow = starting
    assert not tables_of(postgres_url)
    await typed(check)
    monkeypatch.setenv("GREENROOM_KEY", re.search(r"Admin key +(\S+)", await typed(init))[1])
    # `prepare` and `serve` have tests of their own, so only their arguments are checked here.
    for _, name, *arguments in map(shlex.split, slow):
        main.get_command(None, name).make_context(name, arguments)

    async with open_in(postgres_url) as runtime, serving(runtime) as url:
        monkeypatch.setenv("GREENROOM_URL", url)
        shop = await runtime.workspace("default")
        for line, live in zip(deploying, ([], ["buy", "sold"]), strict=True):
            await typed(line)
            assert sorted(each.name for each in (await shop.functions.list()).data) == live


def test_the_container_files_set_only_variables_that_the_server_reads():
    options = main.get_command(None, "serve").params
    read = {option.envvar for option in options} | {"GREENROOM_SECRET_KEY"}
    for name in ("Dockerfile", "compose.yaml"):
        assert {*re.findall(r"GREENROOM_\w+", (ROOT / name).read_text())} <= read


def test_the_image_downloads_the_model_that_the_server_uses():
    [option] = (o for o in main.get_command(None, "serve").params if o.name == "embedding_model")
    download = f"RUN hf download {option.default} {hub.TOKENIZER} {hub.WEIGHTS[0]}\n"
    assert download in (ROOT / "Dockerfile").read_text()
