"""Two promises to every earlier release: its data opens whole, and its programs keep working."""

import copy
import json
from pathlib import Path

import msgspec
import pytest

from greenroom.http.api import api_document
from greenroom.runtime.access.accounts import FirstKeys
from tests.support.checkouts import together
from tests.support.databases import sql
from tests.support.furnishing import load
from tests.support.releases import application
from tests.support.releases.stored import (
    RELEASES,
    assert_exports_the_same,
    holds_all_of,
    restore,
    unpacked,
)
from tests.support.releases.surface import breaks, of_openapi, of_python_and_commands
from tests.support.remembering import found, log_in
from tests.support.seams import open_in
from tests.support.servers import run_command

each_release = pytest.mark.parametrize("release", RELEASES, ids=lambda folder: folder.name)


async def assert_whole(runtime, export):
    await assert_exports_the_same(runtime, "default", export)
    shop = await runtime.workspace()
    assert await found(shop, "tea") == ["Ann likes tea."]
    assert '"N-2"' in (await shop.call("function__tally")).text


@each_release
async def test_a_released_database_opens_whole(release, database_url, clock):
    stored = restore(release, database_url)
    clock.at_ms = stored.get("at_ms")  # Or what it keeps for a time would have expired.
    settings = {"secret_key": stored.get("secret_key")}
    async with open_in(database_url, clock=clock, settings=settings) as runtime:
        keys = FirstKeys(**stored["keys"])
        owner = await log_in(runtime, keys)
        admin = await runtime.authenticate(keys.api_key)
        audit = msgspec.to_builtins((await admin.audit.list(limit=200)).data)
        assert holds_all_of(audit, stored["audit"])
        assert [file.filename for file in (await admin.files.list()).data] == ["note.txt"]
        await assert_whole(runtime, stored["export"])
        if "application" in stored:
            assert holds_all_of(await application.shown(admin), stored["application"])
            [request] = (await owner.approvals.list()).data
            await owner.approvals.approve(request.id, request.revision)
            assert (await admin.records.get("holds", "refund")).data == {"cents": 900}
            await application.assert_goes_on(admin, clock)


async def test_a_request_that_0_2_0_stored_is_found_again_and_carries_over(database_url, clock):
    stored = restore(RELEASES[1], database_url)
    clock.at_ms = stored["at_ms"]
    async with open_in(database_url, clock=clock) as runtime:
        shop, owner = await runtime.workspace(), await log_in(runtime, FirstKeys(**stored["keys"]))
        [request] = (await shop.approvals.list()).data
        assert (await shop.call("function__refund")).approval_id == request.id
        text = application.REFUND + "// A comment."
        await shop.functions.deploy(
            **application.function("refund", "javascript", text, approval={"show": "result"})
        )
        assert (await shop.call("function__refund")).approval_id == request.id
        assert (await owner.approvals.approve(request.id, request.revision)).call.version == 2


@each_release
async def test_a_released_export_imports_whole(release, runtime, clock):
    stored = json.loads(unpacked(release, "sqlite.json"))
    clock.at_ms = stored.get("at_ms")
    await load(runtime, stored["export"].encode(), keep_approvals=True)
    await assert_whole(runtime, stored["export"])
    if "application" in stored:
        await application.assert_goes_on(await runtime.workspace(), clock)


@each_release
def test_no_route_name_or_flag_of_a_release_is_broken(release):
    released = json.loads(unpacked(release, "openapi.json"))
    assert breaks(of_openapi(released), of_openapi(api_document())) == []
    assert breaks((release / "names.txt").read_text().splitlines(), of_python_and_commands()) == []


def body_of(document):
    route = document["paths"]["/api/v2/memories/search"]["post"]
    return route["requestBody"]["content"]["application/json"]["schema"]


def kinds_of_read(document):
    route = document["paths"]["/functions"]["post"]
    body = route["requestBody"]["content"]["application/json"]["schema"]
    return body["properties"]["reads"]["items"]["oneOf"]


@pytest.mark.parametrize(
    "is_break, change",
    [
        (True, lambda document: document["paths"].pop("/audit")),
        (True, lambda document: body_of(document)["properties"].pop("top_k")),
        (True, lambda document: body_of(document)["required"].append("top_k")),
        (True, lambda document: body_of(document)["properties"]["top_k"].update(maximum=50)),
        (True, lambda document: body_of(document)["properties"]["memory_type"]["enum"].pop()),
        (True, lambda d: d["components"]["schemas"]["Hit"]["properties"].pop("score")),
        (
            True,
            lambda d: d["components"]["schemas"]["Hit"]["properties"]["rank"].update(type="null"),
        ),
        (True, lambda d: d["components"]["schemas"]["RecordReadInput"]["required"].append("keys")),
        (True, lambda document: kinds_of_read(document).pop()),
        (False, lambda document: body_of(document)["properties"]["top_k"].update(maximum=500)),
        (False, lambda document: body_of(document)["properties"].update(new={"type": "string"})),
        (False, lambda document: body_of(document)["required"].pop()),
    ],
)
def test_a_break_is_told_from_an_addition(is_break, change):
    released = json.loads(unpacked(RELEASES[0], "openapi.json"))
    change(changed := copy.deepcopy(released))
    assert bool(breaks(of_openapi(released), of_openapi(changed))) == is_break


async def test_processes_that_migrate_at_once_are_safe(database_url):
    emails = [f"{name}@example.com" for name in "abc"]
    inits = [run_command("init", "--database", database_url, "--email", email) for email in emails]
    assert [(done.returncode, done.stderr) for done in await together(*inits)] == [(0, "")] * 3
    assert sql(database_url, "SELECT count(*) FROM accounts") == [(3,)]


async def test_a_database_from_a_newer_release_is_left_untouched(sqlite_url):
    restore(RELEASES[-1], sqlite_url)
    sql(sqlite_url, "INSERT INTO greenroom_migrations VALUES (999, 0)")
    file = Path(sqlite_url.removeprefix("sqlite:///"))
    before = file.read_bytes()
    refused = await run_command("serve", "--database", sqlite_url, "--bind", "127.0.0.1:0")
    assert refused.returncode == 1 and "from a newer Greenroom" in refused.stderr
    assert file.read_bytes() == before
