"""Export and import: all of a workspace goes across, or none of it."""

import json
import os
from codecs import BOM_UTF8

import httpx
import pytest
import trio

from greenroom import GreenroomError
from greenroom.actors.export.tuning import ExportTuning
from greenroom.actors.knowledge.tuning import KnowledgeTuning
from greenroom.actors.runtime import open_without_models
from tests.support.access import VERBS, Issuer, refusal
from tests.support.checkouts import stock_shop, together
from tests.support.databases import sql
from tests.support.furnishing import AWKWARD, PENDING, REJECTED, furnish, lines_of, load, written
from tests.support.marks import sqlite_only
from tests.support.remembering import INJECTION, found, listed, opened, remember, staffed
from tests.support.servers import client, run_command

ROUTE = "/api/v2/workspace/export"


async def fill(shop, count):
    """With records so large that two of them are more than one piece of an export."""
    await shop.datastores.create("large")
    for number in range(count):
        await shop.records.put("large", str(number), {"a": "x" * 200_000})


def after_header(content):
    return content.partition(b"\n")[2]


@pytest.fixture(scope="module")
def sample(tmp_path_factory):
    """A furnished SQLite database, and its export by the operator, the owner and a key."""
    url = f"sqlite:///{tmp_path_factory.mktemp('sample')}/greenroom.db"

    class Sample:
        database = url

    async def make():
        async with staffed(url) as (shop, owner, issuer):
            Sample.procedures = await furnish(shop, owner, issuer)
            Sample.whole = await written(issuer.runtime.export_workspace, "default")
            Sample.by_owner = await written(owner.export.write)
            key = await issuer.runtime.authenticate(issuer.keys.api_key)
            Sample.by_key = await written(key.export.write)
            Sample.keys = issuer.keys
            Sample.audit = (await shop.audit.list(event="workspace.exported")).data
            # Last, since every import of the checkout has to compile it.
            await stock_shop(shop, carts=5, mugs=10)
            for cart in ("k-0", "k-1"):
                await shop.call("function__checkout", {"cart": cart})
            Sample.etag = (await shop.records.get("stock", "MUG")).etag
            Sample.with_shop = await written(issuer.runtime.export_workspace, "default")

    trio.run(make)
    return Sample


@pytest.mark.environment(export=ExportTuning(page_rows=1))
async def test_an_import_exports_the_same_and_the_shop_goes_on(sample, runtime):
    loaded = await load(runtime, sample.with_shop, keep_approvals=True)
    again = await written(runtime.export_workspace, "default")
    assert after_header(again) == after_header(sample.with_shop)
    assert loaded.counts == {
        "module": 4,
        "function": 3,
        "function_version": 4,
        "datastore": 6,
        "record": 9,
        "counter": 2,
        "toolset": 1,
        "agent": 1,
        "memory": 5,
        "memory_version": 2,
        "procedure": 3,
        "procedure_version": 4,
    }

    shop = await runtime.workspace()
    assert (await shop.records.get("stock", "MUG")).etag == sample.etag
    assert repr((await shop.records.get("notes", "a/ü b")).data) == repr(AWKWARD)
    assert (await shop.for_person("ann").records.get("notes", "mine")).data == {"by": "ann"}
    assert await shop.for_person("bob").records.get("notes", "mine") is None
    assert (await shop.call("function__checkout", {"cart": "k-2"})).error_code is None
    assert [r.key for r in (await shop.records.list("orders")).data] == ["O-1", "O-2", "O-3"]
    assert (await shop.call("function__guard")).result == {"n": 1}
    assert (await shop.call("function__guard", version=2)).result == {"n": 2}
    assert await refusal(shop.datastores.delete("stock")) == "in_use"

    assert (await found(shop, "York"))[0] == "Ann lives in York."
    (hit,) = (await shop.procedures.search("shelves")).hits
    assert (hit.procedure.verification, hit.procedure.pending_version) == ("verified", 2)


async def test_approvals_are_dropped_unless_kept_and_withheld_text_stays_so(sample, sqlite_url):
    async with opened(sqlite_url) as runtime:
        await load(runtime, sample.whole)
        shop = await runtime.workspace()
        assert b'"verified"' in sample.whole
        assert b'"verified"' not in await written(runtime.export_workspace, "default")
        # The quoted injection was served only because it was approved.
        assert await listed(shop) == ["Ann likes tea.", "Ann lives in York."]
        assert (await shop.memories.list(memory_type="user")).withheld_count == 3
        await remember(shop, REJECTED)
        assert REJECTED not in await listed(shop)
        restock = await shop.procedures.get(sample.procedures["restock"])
        assert restock.content == f"[unverified] {PENDING}"
        assert await refusal(shop.procedures.get(sample.procedures["bad"])) == "not_found"


async def test_a_workspace_that_withholds_everything_serves_no_dropped_approval(sample, sqlite_url):
    content = sample.whole.replace(b'"withhold_everything":false', b'"withhold_everything":true')
    async with staffed(sqlite_url) as (shop, owner, issuer):
        await load(issuer.runtime, content)
        assert (await owner.review.settings()).withhold_everything
        assert await listed(shop) == ["Ann lives in York."]


async def test_a_key_gets_only_served_text_and_is_told_how_much_is_missing(sample, sqlite_url):
    assert after_header(sample.by_owner) == after_header(sample.whole)
    for text in (REJECTED, PENDING, f'{INJECTION}"', f"{INJECTION} Again."):
        assert text.encode() in sample.whole
        assert text.encode() not in sample.by_key
    left_out = {"memory": 2, "memory_version": 1, "procedure": 1, "procedure_version": 2}
    assert lines_of(sample.by_key)[-1]["left_out"] == left_out
    async with opened(sqlite_url) as runtime:
        assert (await load(runtime, sample.by_key)).left_out == left_out


def test_every_export_is_audited_and_holds_no_secret(sample):
    assert [(entry.detail["everything"], bool(entry.key_id)) for entry in sample.audit] == [
        (False, True),
        (True, False),
        (True, False),
    ]
    hashes = "SELECT secret_hash FROM keys UNION SELECT password_hash FROM accounts"
    secrets = [sample.keys.api_key, *(hash for (hash,) in sql(sample.database, hashes))]
    assert not [secret for secret in secrets if secret.encode() in sample.whole]


async def test_a_cut_off_file_leaves_nothing(sample, runtime, database_url):
    whole = sample.whole
    for end in (whole.rindex(b'{"type":"end"'), len(whole) - 9, whole.index(b'{"type":"counter"')):
        with pytest.raises(GreenroomError, match="cut off"):
            await load(runtime, whole[:end])
    for table in ("accounts", "workspaces", "modules", "records", "memories", "searchables"):
        assert sql(database_url, f"SELECT count(*) FROM {table}") == [(0,)]


async def test_only_an_empty_workspace_takes_an_import(sample, runtime, shop):
    await shop.toolsets.create("mine", [])
    with pytest.raises(GreenroomError, match="not empty: it has toolsets"):
        await load(runtime, sample.whole)
    await shop.toolsets.delete("mine")
    assert await refusal(shop.call("function__guard")) == "validation_error"
    results = await together(load(runtime, sample.whole), load(runtime, sample.whole))
    assert [r.code for r in results if isinstance(r, GreenroomError)] == ["already_exists"]
    assert (await shop.call("function__guard")).result == {"n": 1}


BAD_LINES = [
    ("header", {"version": 4, "novelty": 1}, "format version 4, from a newer Greenroom"),
    ("header", {"format": "other"}, "not a Greenroom export"),
    ("module", {"content": "AAAA"}, "does not match its sha256"),
    ("function", {"live_version": 9}, "live_version is above"),
    ("function_version", {"version": 2}, "Version 1 is missing"),
    ("function_version", {"module_sha256": "0"}, "No earlier line has the module"),
    ("function_version", {"parameters": {}}, "parameters must be a JSON Schema"),
    ("function_version", {"memory_limit_bytes": 1}, "memory"),
    ("datastore", {"write_function": "tally"}, "declares writes"),
    ("datastore", {"schema": {"type": "nothing"}}, "schema"),
    ("record", {"datastore": "absent"}, "No earlier line has the datastore 'absent'"),
    ("record", {"data": []}, "data must be a JSON object"),
    ("record", {"data": {"a": "\0"}}, "data.a holds a NUL"),
    ("record", {"data": {"a": "x" * 300_000}}, "record_bytes"),
    ("record", {"etag": "1"}, "etag is not valid"),
    ("record", {"colour": 1}, "colour is not a known field"),
    ("counter", {"value": 2**63}, "value is not valid"),
    ("counter", {"type": "gauge"}, "with a type"),
    ("memory", {"verification": "rejected"}, "withheld_because must"),
    ("memory_version", {"subject_id": "bob"}, "the memory's subject"),
    ("procedure_version", {"id": "pr_other"}, "right after its procedure"),
    ("end", {"counts": {}}, "counts 0 of the type agent, but the file has 1"),
]


async def test_a_bad_line_is_named_with_its_cause(sample, sqlite_url):
    lines = sample.whole.splitlines()
    types = [line["type"] for line in lines_of(sample.whole)]
    async with opened(sqlite_url) as runtime:

        async def complaint(index, *instead):
            with pytest.raises(GreenroomError) as caught:
                await load(runtime, b"\n".join([*lines[:index], *instead, *lines[index + 1 :]]))
            return caught.value.message

        for type, change, cause in BAD_LINES:
            index = types.index(type)
            message = await complaint(index, json.dumps(json.loads(lines[index]) | change).encode())
            assert message.startswith(f"Line {index + 1}: ") and cause in message
        assert (await complaint(2, b"{oops")).startswith("Line 3: It is not valid JSON")
        assert (await complaint(2, b"x" * 34_000_000)).startswith("Line 3: It is longer than")
        assert "second header" in await complaint(1, lines[0])
        version = types.index("function_version")
        assert "rising order" in await complaint(version, lines[version], lines[version])
        assert "latest_version" in await complaint(version, lines[-1])
        assert "has no version" in await complaint(types.index("procedure_version"), lines[-1])
        assert "follow the end" in await complaint(len(lines), lines[0])
        assert "is empty" in str((await together(load(runtime, b"\n")))[0])


async def test_a_repeated_line_is_refused(sample, runtime):
    lines = sample.whole.splitlines()
    types = [line["type"] for line in lines_of(sample.whole)]
    for type in ("record", "counter", "memory", "agent"):
        index = types.index(type)
        start = b"".join(line + b"\n" for line in lines[: index + 1])
        for size in (len(start), 2 * len(start)):  # In a piece of its own, and in the same piece.
            with pytest.raises(GreenroomError, match=f"Line {index + 2}: .* twice"):
                await load(runtime, start + lines[index] + b"\n", size=size)


async def test_a_memory_keeps_the_date_on_which_it_was_last_said(runtime, shop):
    for at in (10**12, 15 * 10**11):
        messages = [{"role": "user", "content": "I live in Ghent.", "timestamp": at}]
        await shop.tasks.wait((await shop.memories.add(user_id="ann", messages=messages)).task_id)
    await load(runtime, await written(runtime.export_workspace, "default"), "copy")
    copy = await runtime.workspace("copy")
    recalled = await copy.memories.recall(memory_type="user", query="live", with_dates=True)
    assert recalled.context == "[unverified] 2017-07-14: I live in Ghent."


async def test_a_file_saved_on_windows_imports_like_a_clean_one(sample, sqlite_url):
    saved = BOM_UTF8 + b"\r\n" + sample.whole.replace(b"\n", b"\r\n \r\n").rstrip()
    async with opened(sqlite_url) as runtime:
        await load(runtime, saved, size=101, keep_approvals=True)
        again = await written(runtime.export_workspace, "default")
    assert after_header(again) == after_header(sample.whole)


@pytest.mark.environment(export=ExportTuning(page_rows=10, piece_bytes=3000))
async def test_an_export_during_racing_checkouts_is_of_one_instant(runtime, shop):
    await stock_shop(shop, carts=120, mugs=500)
    carts, pieces = iter(range(120)), []

    async def race():
        calls = (shop.call("function__checkout", {"cart": f"k-{next(carts)}"}) for _ in range(5))
        assert [call.error_code for call in await together(*calls)] == [None] * 5

    async def send(piece):
        pieces.append(piece)
        await race()

    await race()
    assert await together(shop.export.write(send), race()) == [None, None]
    assert len(pieces) > 5
    records = lines_of(b"".join(pieces), "record")
    (counter,) = lines_of(b"".join(pieces), "counter")
    sold = counter["value"]
    assert 5 <= sold <= 10
    orders = {r["key"] for r in records if r["datastore"] == "orders"}
    assert orders == {f"O-{n + 1}" for n in range(sold)}
    assert sum(r["datastore"] == "carts" for r in records) == 120 - sold
    assert [r["data"] for r in records if r["datastore"] == "stock"] == [{"left": 500 - sold}]


@sqlite_only
async def test_the_route_streams_for_a_full_admin_key_and_no_other(runtime, keys, shop, url, api):
    await fill(shop, 3)
    answer = await api.post(ROUTE)
    assert (answer.status_code, answer.headers["content-type"]) == (200, "application/x-ndjson")
    assert answer.headers["transfer-encoding"] == "chunked"
    assert after_header(answer.content) == after_header(await written(shop.export.write))
    assert (await api.post(ROUTE, json={"everything": True})).status_code == 422

    issuer, rule = Issuer(runtime, keys), {"effect": "deny", "resource": "tool", "pattern": "x"}
    lesser = [
        await issuer.key("member", verbs=VERBS),
        await issuer.key("admin", verbs=VERBS, policy=[rule]),
        *[await issuer.key("admin", verbs=[v for v in VERBS if v != gone]) for gone in VERBS],
    ]
    for secret in (keys.master_key, *(key.secret for key in lesser)):
        answer = await api.post(ROUTE, headers={"authorization": f"Bearer {secret}"})
        assert (answer.status_code, answer.json()["error"]["code"]) == (403, "forbidden")
    assert len((await shop.audit.list(event="workspace.exported")).data) == 2


@sqlite_only
async def test_a_failure_midway_cuts_the_connection(shop, api, database_url):
    await fill(shop, 3)
    sql(database_url, "DROP TABLE presets")
    with pytest.raises(httpx.RemoteProtocolError):
        await api.post(ROUTE)


@sqlite_only
@pytest.mark.environment(export=ExportTuning(send_seconds=0.5))
async def test_a_client_that_stops_reading_gives_up_its_snapshot(shop, api):
    await fill(shop, 60)  # More than the sockets between them hold.
    # These two take every connection that there is for snapshots.
    async with api.stream("POST", ROUTE) as stalled, api.stream("POST", ROUTE):
        assert lines_of(await written(shop.export.write))[-1]["counts"]["record"] == 60
        await trio.sleep(0.5)
        with pytest.raises(httpx.RemoteProtocolError):
            await stalled.aread()


@sqlite_only
async def test_a_client_that_hangs_up_gives_up_its_snapshot(keys, shop, url):
    await fill(shop, 60)
    async with client(url, keys.api_key) as api:
        for _ in range(3):  # One more than there are connections for snapshots.
            async with api.stream("POST", ROUTE) as answer:
                assert answer.status_code == 200


@sqlite_only
async def test_revoking_a_key_ends_its_export(runtime, keys, shop):
    await fill(shop, 3)
    issuer = Issuer(runtime, keys)
    key = await issuer.key("admin", verbs=VERBS)

    async def revoke(piece):
        await (await issuer.master()).keys.revoke(key.key.id)

    handle = await runtime.authenticate(key.secret)
    assert await refusal(handle.export.write(revoke)) == "unauthenticated"


async def test_the_operator_names_any_accounts_workspace_by_id(sample, sqlite_url):
    async with opened(sqlite_url) as runtime:
        login = await runtime.accounts.signup("ann@example.com", "long enough to pass")
        account = await runtime.resume(login.secret)
        id = (await account.workspaces.create("theirs")).id
        with pytest.raises(GreenroomError, match=f"by its id: .*{id}"):
            await written(runtime.export_workspace, "theirs")
        assert await refusal(load(runtime, sample.whole, "ws_mistyped")) == "not_found"
        await load(runtime, sample.whole, id, keep_approvals=True)
        assert await (await account.workspace(id)).records.get("tally", "N-1")
        again = await written(runtime.export_workspace, id)
        assert after_header(again) == after_header(sample.whole)


@pytest.mark.new_database
async def test_the_commands_move_sqlite_to_postgresql(sample, postgres_url, tmp_path):
    file = tmp_path / "shop.jsonl"
    file.write_text("earlier")
    out = await run_command("export", "--database", sample.database, file)
    assert (out.returncode, out.stdout) == (0, "") and "record 9" in out.stderr
    assert os.name != "posix" or file.stat().st_mode & 0o077 == 0
    target = ("--database", postgres_url, "--workspace", "moved")
    into = await run_command("import", *target, "--keep-approvals", "-", stdin=file.read_bytes())
    assert into.returncode == 0 and "record 9" in into.stderr
    async with opened(postgres_url) as runtime:
        again = await written(runtime.export_workspace, "moved")
    assert after_header(again) == after_header(sample.with_shop)


async def test_a_failed_export_keeps_the_earlier_file(sqlite_url, local_shop, tmp_path):
    await fill(local_shop, 3)
    sql(sqlite_url, "DROP TABLE presets")
    (folder := tmp_path / "exports").mkdir()
    (file := folder / "shop.jsonl").write_text("earlier")
    assert (await run_command("export", "--database", sqlite_url, file)).returncode == 1
    assert [path.read_text() for path in folder.iterdir()] == ["earlier"]


async def test_the_commands_leave_a_stopped_servers_tasks_waiting(sqlite_url):
    async with opened(sqlite_url):
        pass
    overdue = "('ws', 'user', 'ann', 1, 'task', true, 0, NULL, 1, '{}')"
    sql(sqlite_url, f"INSERT INTO task_queue VALUES {overdue}")
    async with open_without_models(sqlite_url):
        await trio.sleep(2.5 * KnowledgeTuning().poll_seconds)
    assert sql(sqlite_url, "SELECT attempts FROM task_queue") == [(0,)]
    async with opened(sqlite_url):  # A server does take this task up.
        with trio.fail_after(10):
            while sql(sqlite_url, "SELECT attempts FROM task_queue") == [(0,)]:
                await trio.sleep(0.05)


async def test_a_second_copy_in_one_account_gets_ids_of_its_own(sample, runtime, keys):
    for name in ("first", "second"):
        await load(runtime, sample.whole, name, keep_approvals=True)
    exports = [await written(runtime.export_workspace, name) for name in ("first", "second")]
    assert after_header(exports[0]) == after_header(sample.whole)
    for type in ("memory", "memory_version", "procedure_version"):
        first, second = (lines_of(export, type) for export in exports)
        assert {line["id"] for line in first}.isdisjoint(line["id"] for line in second)
        order = sorted if type == "procedure_version" else list
        assert order(line["content"] for line in first) == order(line["content"] for line in second)


async def test_no_command_works_on_data_that_nobody_would_find(sample, sqlite_url, tmp_path):
    refused = await run_command("export", "--database", sqlite_url)
    assert "There is no database" in refused.stderr and list(tmp_path.iterdir()) == []
    async with opened(sqlite_url) as runtime:
        await runtime.accounts.signup("ann@example.com", "long enough to pass")
        with pytest.raises(GreenroomError, match="by its id"):
            await load(runtime, sample.whole)
