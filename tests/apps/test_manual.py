"""The page on apps: its examples are put into the files that it names, and used as it says."""

import json
import re

import pytest

from greenroom.testing import open_scratch
from tests.support.dev import dev_process
from tests.support.manual import ROOT, blocks, printed, write_examples
from tests.support.typing_checks import assert_well_typed

PAGE = ROOT / "docs" / "reference" / "apps.md"


@pytest.fixture
def shop(tmp_path):
    return write_examples(PAGE, tmp_path)


async def test_its_commands_and_its_client_work_against_dev(shop):
    async with dev_process(shop):
        [commands] = blocks(PAGE, "sh")
        assert "8.5" in await printed(shop, "sh", "-ec", commands)
        assert await printed(shop, "python", "visit.py") == "sold_out Too few are left.\n"


async def test_its_tests_pass(shop):
    assert "2 passed" in await printed(shop, "pytest")


async def test_the_app_in_the_readme_works(tmp_path):
    (tmp_path / "app.py").write_text(blocks(ROOT / "README.md", "python")[0])
    [commands] = blocks(ROOT / "README.md", "sh")
    given = {name: json.loads(text) for name, text in re.findall(r"call (\w+) '(.*)'", commands)}
    async with open_scratch(tmp_path) as scratch:
        await scratch.admin.call("function__fill", given["fill"])
        ann, arguments = scratch.admin.for_person("ann"), given["take"]
        assert (await ann.call("function__take", arguments)).result == {"left": 1}
        assert (await ann.call("function__take", arguments)).refusal.code == "sold_out"


async def test_the_app_on_the_page_of_languages_works(tmp_path):
    async with open_scratch(write_examples(PAGE.with_name("languages.md"), tmp_path)) as scratch:
        assert (
            (await scratch.admin.call("function__opening_day", {})).result["value"].endswith("day")
        )


def test_its_files_are_well_typed(shop):
    """The payment guide's app is checked here too, since each run of mypy takes seconds."""
    (other := shop / "other").mkdir()
    (write_examples(ROOT / "docs" / "guides" / "take-a-payment.md", other) / "app.py").rename(
        shop / "booking.py"
    )
    assert_well_typed(shop, "app.py", "test_app.py", "visit.py", "booking.py")


async def test_the_functions_that_the_page_never_calls(shop):
    async with open_scratch(shop) as scratch:
        admin, ann = scratch.admin, scratch.admin.for_person("ann")

        async def result(caller, function, **arguments):
            call = await caller.call(f"function__{function}", arguments)
            assert not call.error_code, call.text
            return call.result

        glass = {"name": "Café glass", "price": 4.5, "left": 9, "tags": ["gift"]}
        await result(admin, "stock", sku="CAFE", product=glass)
        found = await result(ann, "search", text="cafe gl", tag="gift")
        assert found == {"skus": ["CAFE"], "more": None}
        assert (await result(ann, "search", text="cafe", tag="tea"))["skus"] == []

        await result(admin, "stock", sku="BARE", product=glass | {"tags": []})
        assert (await result(ann, "search", text=""))["skus"] == ["BARE", "CAFE"]

        first = await result(ann, "buy", sku="CAFE", quantity=3)
        await result(ann, "buy", sku="CAFE")
        await result(admin, "pay", number=1)
        assert [each["number"] for each in (await result(ann, "my_orders"))["value"]] == [2, 1]
        assert await result(admin, "takings", since=first["placed_at"]) == {"value": 13.5}
        [event] = (await admin.events.list("orders")).data
        assert (event.type, event.data) == ("order.paid", {"number": 1, "total": 13.5})

        code = (await result(admin, "issue_voucher", euros=5))["value"]
        assert list(await scratch.records("vouchers")) == [code]

        await scratch.advance(32 * 86_400)
        assert list(await scratch.records("orders")) == ["O-1"]
