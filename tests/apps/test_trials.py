"""Trying a new app on kept calls, from the command line."""

from functools import partial

import trio

from tests.support.apps import IMPORTS
from tests.support.commands import command
from tests.support.marks import sqlite_only

APP = '''
@dataclass
class Note:
    text: str

notes = app.datastore("notes", Note)

@app.mutation()
def write(tx: Tx, text: str) -> None:
    """Adds a note."""
    tx.put(notes, str(tx.next_number(notes)), Note(text))

@app.query()
def count(tx: ReadTx) -> int:
    """Counts the notes."""
    return tx.count(notes)
'''


@sqlite_only
async def test_an_app_is_stored_replayed_and_then_made_live(shop, url, keys, tmp_path):
    async def greenroom(*arguments):
        run = partial(command, *arguments, "--url", url, "--key", keys.api_key)
        return await trio.to_thread.run_sync(run)

    (tmp_path / "greenroom.toml").write_text('app = "app.py"\n')
    (tmp_path / "app.py").write_text(IMPORTS + APP)
    assert (await greenroom("deploy", tmp_path)).exit_code == 0
    for text in ("a", "B"):
        await shop.call("function__write", {"text": text})
    await shop.call("function__count", {})
    assert "--no-activate" in (await greenroom("replay")).output

    (tmp_path / "app.py").write_text(IMPORTS + APP.replace("Note(text)", "Note(text.upper())"))
    stored = await greenroom("deploy", tmp_path, "--no-activate")
    assert "Stored write, version 2." in stored.output
    replayed = await greenroom("replay")
    assert replayed.exit_code == 1
    assert "count, version 2: 1 same, 0 different" in replayed.output
    assert "write, version 2: 1 same, 1 different" in replayed.output
    assert "part of the app" in (await greenroom("activate", "write", 2)).output

    await greenroom("deploy", tmp_path)
    assert [function.live_version for function in (await shop.functions.list()).data] == [2, 2]
