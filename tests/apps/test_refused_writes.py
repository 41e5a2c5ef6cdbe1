"""A write that is refused is told in the author's words, and a misspelt tool with its neighbour."""

from datetime import timedelta

import pytest

from greenroom import GreenroomError
from greenroom.testing import open_scratch
from tests.support.apps import app_source

APP = '''
@dataclass
class Book:
    left: Annotated[int, Ge(0)]

books = app.datastore("books", Book)

@app.mutation(internal=True)
def restock(tx: Tx, left: Annotated[int, Ge(0)]) -> None:
    tx.put(books, "secret", Book(left))

@app.mutation()
def write(tx: Tx, how: str) -> None:
    """Writes."""
    tx.put(books, "other", Book(tx.next_number(books)))
    if how == "later":
        tx.schedule(restock.bind(1), after=timedelta(days=15))
    if how == "taken":
        tx.insert(books, "secret", Book(1))  # taken
        tx.put(books, "secret", Book(2))
    if how == "seen" and tx.get(books, "secret"):
        tx.insert(books, "secret", Book(1))  # seen
    if how == "put":
        tx.put(books, "secret", Book(1))
        tx.put(books, "secret", Book(-1))  # put
    if how == "insert" and not tx.get(books, "secret2"):
        tx.insert(books, "secret2", Book(-1))  # insert
    if how == "emit":
        tx.emit(books, "large", "x" * 300_000)  # emit
    if how == "schedule":
        tx.schedule(restock.bind(-1), after=timedelta(1))  # schedule
'''
SOURCE = app_source(APP)["files"]["app.py"]
SAYINGS = {
    "taken": "insert found its key taken in books",
    "seen": "insert found its key taken in books",
    "put": "put in books was refused: the data does not fit",
    "insert": "insert in books was refused: the data does not fit",
    "emit": "emit in books was refused: ",
    "schedule": "schedule was refused: the arguments do not fit the parameters of 'restock'",
}


@pytest.fixture
def project(tmp_path):
    (tmp_path / "app.py").write_text(SOURCE)
    return tmp_path


async def test_the_details_have_the_line_and_the_key(project):
    async with open_scratch(project) as shop:
        await shop.admin.call("function__write", {"how": "later"})
        await shop.advance(timedelta(days=14))
        assert "secret" not in await shop.records("books")
        await shop.advance(timedelta(days=1))
        member = await shop.caller()
        for how, saying in SAYINGS.items():
            call = await member.call("function__write", {"how": how})
            assert saying in call.text
            assert "secret" not in call.text
            kept = await shop.admin.calls.get(call.id)
            line = SOURCE[: SOURCE.index(f"# {how}\n")].count("\n") + 1
            details = f"{kept.text} {kept.logs}"
            assert f"line {line}" in details and "app.py" in details, details
            assert ("'secret" in details) == (how not in ("emit", "schedule")), details
            assert "operations" not in call.text + details


async def test_only_a_full_admin_is_told_the_nearest_name(project):
    async def told(caller, name):
        with pytest.raises(GreenroomError, match="There is no tool") as caught:
            await caller.call(name)
        return caught.value.message

    async with open_scratch(project) as shop:
        assert "Did you mean 'function__restock'?" in await told(shop.admin, "function__restok")
        assert "Did you mean" not in await told(shop.admin, "function__zzz")
        for other in (await shop.caller(), shop.admin.for_person("ann")):
            assert "Did you mean" not in await told(other, "function__writ")
