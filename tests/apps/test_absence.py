"""Records and fields that are not there."""

from tests.support.apps import app_source, deploy_app

NOTES = """
@dataclass
class Note:
    text: str
    colour: str | None = None

notes = app.datastore("notes", Note)

@app.mutation()
def save(tx: Tx, key: str, note: Note) -> None:
    "Stores a note."
    tx.put(notes, key, note)

@app.query()
def read(tx: ReadTx, keys: list[str]) -> list[Note | None]:
    "Reads notes."
    return tx.get_many(notes, keys)
"""


async def test_a_key_that_no_record_can_have_finds_none(shop):
    app = await deploy_app(shop, NOTES)
    await shop.run(app.save.bind("a", note := app.Note("Hello")))
    found = await shop.run(app.read.bind(["", "a", "k" * 10_000, "line\nbreak"]))
    assert found == [None, note, None, None]


async def test_a_key_with_a_nul_never_reaches_the_database(shop):
    odd = """
@app.mutation()
def look(tx: Tx, key: str) -> list[Note | None]:
    "The second read misses, so the first is asked again."
    return [tx.get(notes, "a" + chr(0)), tx.get(notes, key.upper())]
"""
    app = await deploy_app(shop, NOTES + odd)
    await shop.records.put("notes", "A", {"text": "Hello"})
    assert await shop.run(app.look.bind("a")) == [None, app.Note("Hello")]


async def test_a_field_that_is_none_everywhere_can_be_removed(local_shop):
    app = await deploy_app(local_shop, NOTES)
    for colour in ("red", None):
        await local_shop.run(app.save.bind("a", app.Note("Hello", colour)))
    without = NOTES.replace("    colour: str | None = None\n", "")
    await local_shop.deployments.apply(app=app_source(without))
    assert (await local_shop.records.get("notes", "a")).data == {"text": "Hello"}
