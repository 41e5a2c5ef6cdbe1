"""The conventions that hold on every route."""

import base64
import hashlib
import json
import logging
import re
from urllib.parse import quote

import httpx
import jsonschema
import pytest
from hypercorn.middleware.dispatcher import TrioDispatcherMiddleware
from openapi_spec_validator import OpenAPIV31SpecValidator

import greenroom
from greenroom.http import create_app
from greenroom.runtime import ids
from tests.support import guests
from tests.support.checkouts import ANY, keys_in, register_tally
from tests.support.servers import client, serving
from tests.support.sources import script

MODULE = guests.answering({"ok": True})
FUNCTION = {**ANY, "module": base64.b64encode(MODULE).decode()}
RECORD = "/datastores/notes/records/a"


@pytest.fixture
def database_url(sqlite_url):
    return sqlite_url


@pytest.fixture
async def notes(shop):
    await shop.datastores.create("notes")


def refusal(answer):
    """The status, code and field of an error, which must have the common shape."""
    document = answer.json()
    assert document.keys() == {"request_id", "error"}, document
    assert re.fullmatch("[0-9a-f]{32}", document["request_id"])
    assert document["request_id"] == answer.headers["x-request-id"]
    error = document["error"]
    assert error["message"]
    kind = "authentication_error" if answer.status_code == 401 else "invalid_request_error"
    assert error["type"] == kind
    return answer.status_code, error["code"], error.get("field")


async def test_errors_have_one_shape(api, url, notes):
    for method, path, expected in [
        ("GET", "/nowhere", (404, "not_found", None)),
        ("GET", "/datastores/", (404, "not_found", None)),
        ("GET", "/functions/absent", (404, "not_found", None)),
        ("GET", RECORD, (404, "not_found", None)),
        ("PUT", "/datastores", (405, "method_not_allowed", None)),
        ("GET", "/api/v2/whoami", (405, "method_not_allowed", None)),
        ("POST", "/tools/function__absent/call", (422, "validation_error", "name")),
        ("GET", "/datastores?colour=red", (422, "validation_error", "colour")),
    ]:
        assert refusal(await api.request(method, path)) == expected, path
    assert {"GET", "POST"} <= set((await api.put("/datastores")).headers["allow"].split(", "))
    taken = await api.post("/datastores", json={"name": "notes"})
    assert refusal(taken)[:2] == (409, "already_exists")
    for key in (None, "wrong"):
        async with client(url, key) as stranger:
            assert refusal(await stranger.get("/datastores")) == (401, "unauthenticated", None)


async def test_the_log_has_the_request_id(api, caplog):
    logged = []
    caplog.set_level(logging.INFO, "greenroom.http")
    caplog.handler.addFilter(lambda _: logged.append(ids.request_id.get()))
    first, _ = await api.get("/healthz"), await api.get("/healthz")
    caplog.handler.filters.clear()
    assert logged.count(first.headers["x-request-id"]) == 1


async def test_bodies_are_strict(api, shop, notes):
    malformed = (400, "malformed_json", None)
    assert refusal(await api.put(RECORD, content=b'{"data": ')) == malformed
    assert refusal(await api.put(RECORD, content=b'{"data": {"a": "\xff"}}')) == malformed
    for body, field in [
        (b"", "data"),
        (b"[]", None),
        (b'{"data": []}', "data"),
        (b'{"data": {}, "extra": 1}', "extra"),
        (b'{"data": {}, "key": "b"}', "key"),
        (b'{"data": {"a": NaN}}', "data.a"),
        (b'{"data": {"a": [1e999]}}', "data.a[0]"),
        (b'{"data": {"a": "\\u0000"}}', "data.a"),
        (b'{"data": {"a": "\\ud800"}}', "data.a"),
        (b"[" * 100_000, None),
    ]:
        assert refusal(await api.put(RECORD, content=body)) == (422, "validation_error", field)
    assert await keys_in(shop, "notes") == []
    assert (await api.post("/api/v2/whoami")).json().keys() == {"request_id", "data"}


async def test_a_file_saved_on_windows_reads_like_any_other(api):
    wrapped = base64.encodebytes(MODULE).decode().replace("\n", "\r\n")
    text = json.dumps({**FUNCTION, "name": "f", "module": wrapped}, indent=2)
    answer = await api.post("/functions", content=text.replace("\n", "\r\n").encode("utf-8-sig"))
    assert answer.json()["module_sha256"] == hashlib.sha256(MODULE).hexdigest()


async def test_a_whole_number_may_be_written_with_a_point(api):
    async def created(fuel):
        return await api.post("/functions", json={**FUNCTION, "name": "f", "fuel_limit": fuel})

    for fuel in (2.5, 1e300, "2", True):
        assert refusal(await created(fuel)) == (422, "validation_error", "fuel_limit")
    assert b'"fuel_limit":2000000,' in (await created(2e6)).content


async def test_a_body_that_cannot_be_read_is_told_why(api):
    for body, cause in [
        ('{"name": "café"}'.encode("cp1252"), "Save it as UTF-8"),
        (b'{"name": "a",\n}', "line"),
        (b'{"name": %s}' % (b"1" * 5000), "thousands of digits"),
    ]:
        error = (await api.post("/datastores", content=body)).json()["error"]
        assert error["code"] == "malformed_json" and cause in error["message"]


async def test_mcp_reads_a_file_saved_on_windows(api):
    ping = '{"jsonrpc": "2.0", "id": 1, "method": "ping"}\r\n'.encode("utf-8-sig")
    assert refusal(await api.post("/mcp", content=ping)) == (400, "malformed_json", None)
    answer = await api.post("/mcp", content=ping, headers={"content-type": "application/json"})
    assert answer.json()["result"] == {}


async def test_the_operators_limits_hold_and_are_named(sqlite_url):
    limits = {
        "body_bytes": 2000,
        "file_bytes": 3000,
        "record_bytes": 100,
        "key_chars": 5,
        "id_chars": 5,
        "json_depth": 6,
        "operations": 2,
        "calls_per_request": 2,
    }

    async def chunks():
        for _ in range(3):
            yield b" " * 1000

    async with greenroom.open_runtime(sqlite_url, limits=limits) as runtime:
        key = (await runtime.init()).api_key
        await register_tally(await runtime.workspace(), "notes")
        count = {"op": "counter", "datastore": "notes", "counter": "n"}
        call, deep = {"name": "function__notes"}, {"a": [[[[[[1]]]]]]}
        async with serving(runtime) as url, client(url, key) as api:
            for limit, status, answer in [
                ("body_bytes", 413, await api.put(RECORD, content=b" " * 2001)),
                ("body_bytes", 413, await api.put(RECORD, content=b" " * 5_000_000)),
                ("body_bytes", 413, await api.put(RECORD, content=chunks())),
                ("file_bytes", 413, await api.post("/files", files={"file": b"x" * 3001})),
                ("record_bytes", 422, await api.put(RECORD, json={"data": {"a": "x" * 100}})),
                ("key_chars", 422, await api.put(RECORD + "bcdef", json={"data": {}})),
                ("json_depth", 422, await api.put(RECORD, json={"data": deep})),
                ("id_chars", 422, await api.post("/subject-tokens", json={"subject": "abcdef"})),
                (
                    "operations",
                    422,
                    await api.post("/datastores/batch", json={"operations": [count] * 3}),
                ),
                (
                    "calls_per_request",
                    422,
                    await api.post("/tools/calls", json={"calls": [call] * 3}),
                ),
            ]:
                assert refusal(answer)[0] == status, limit
                assert limit in answer.json()["error"]["message"]
            assert (await api.put(RECORD, content=b'{"data": {}}'.ljust(2000))).status_code == 201
            assert (await api.post("/files", files={"file": b"x" * 3000})).status_code == 201


async def test_paging_neither_skips_nor_repeats(api, shop, notes):
    path, keys = "/datastores/notes/records", [f"k{n:02}" for n in range(60)]
    await shop.datastores.batch(
        [{"op": "put", "datastore": "notes", "key": key, "data": {}} for key in keys]
    )
    page = (await api.get(path)).json()
    assert (page["object"], len(page["data"])) == ("list", 50)
    seen, cursor = [], ""
    while cursor is not None:
        page = (await api.get(path, params={"limit": 7, "cursor": cursor})).json()
        seen += [record["key"] for record in page["data"]]
        cursor = page["next_cursor"]
        await shop.records.delete("notes", seen[-1])
    assert seen == keys
    for query in ("limit=0", "limit=201", "limit=many", "cursor=%C3%A6", "prefix=%FF"):
        field = query.partition("=")[0]
        assert refusal(await api.get(f"{path}?{query}")) == (422, "validation_error", field)


async def test_any_key_can_stand_in_a_path(api, shop, notes):
    keys = ["a/b", "/", "//a/", "a b", " ", "a+b", "100%", "%2F", "?#&=", ".", "..", "../x", "\\"]
    keys += ["a/records/b", "Ærø🎭", "\N{REPLACEMENT CHARACTER}", "\u2028", "é" * 256]
    for key in keys:
        path = "/datastores/notes/records/" + quote(key, safe="").replace(".", "%2E")
        assert (await api.put(path, json={"data": {}})).status_code == 201, key
        assert (await api.get(path)).json()["key"] == key
    assert await keys_in(shop, "notes") == sorted(keys)
    for unfit in ("%00", "a%0A", "%FF"):
        assert refusal(await api.put(RECORD + unfit, json={"data": {}}))[0] == 422
    for path in ("/functions/%00", "/files/%00", "/datastores/%00", "/datastores/%00/records"):
        assert refusal(await api.get(path))[0] in (404, 422)


async def test_record_routes_honour_conditions(api, notes):
    def put(headers):
        return api.put(RECORD, json={"data": {}}, headers=headers)

    failed = (412, "precondition_failed")
    assert refusal(await put({"if-match": "*"}))[:2] == failed
    first = await put({"if-none-match": "*"})
    old = first.headers["etag"]
    assert (first.status_code, first.json()["etag"]) == (201, old)
    assert refusal(await put({"if-none-match": "*"}))[:2] == failed
    second = await put({"if-match": old})
    new = second.headers["etag"]
    assert (second.status_code, (await api.get(RECORD)).headers["etag"]) == (200, new)
    assert refusal(await put({"if-match": old}))[:2] == failed
    for method in ("GET", "DELETE"):
        assert refusal(await api.request(method, RECORD, headers={"if-match": old}))[:2] == failed
    assert (await api.delete(RECORD, headers={"if-match": new})).status_code == 204
    assert (await put({})).status_code == 201
    assert refusal(await put({"if-match": old}))[:2] == failed


async def test_an_idempotency_key_can_be_a_header(api, shop):
    await register_tally(shop)
    path, once = "/tools/function__tally/call", {"idempotency-key": "once"}
    first = (await api.post(path, headers=once)).json()
    again = (await api.post(path, json={"idempotency_key": "once"})).json()
    assert (again["text"], again["idempotent_replay"]) == (first["text"], True)
    other = await api.post(path, headers=once, json={"arguments": {"a": 1}})
    assert refusal(other)[:2] == (409, "idempotency_conflict")
    torn = await api.post(path, headers=once, json={"idempotency_key": "twice"})
    assert refusal(torn) == (422, "validation_error", "idempotency_key")
    batch = {"operations": [{"op": "counter", "datastore": "tally", "counter": "n"}]}
    for _ in range(2):
        answer = await api.post("/datastores/batch", json=batch, headers={"idempotency-key": "b"})
        assert answer.json()["operations"][0]["value"] == 2


async def test_an_upload_arrives_byte_for_byte(api):
    for content in (b"", b"\r\n", bytes(range(256)) * 8000 + b"\r\n--\r"):
        stored = (await api.post("/files", files={"file": ("æ.wasm", content)})).json()
        assert stored["sha256"] == hashlib.sha256(content).hexdigest()
        assert (stored["filename"], stored["size_bytes"]) == ("æ.wasm", len(content))
    cut = {"content-type": "multipart/form-data; boundary=b"}
    part = b'--b\r\ncontent-disposition: form-data; name="file"; filename="f"\r\n\r\nhalf'
    for request in ({"json": {}}, {"files": {"other": b"x"}}, {"headers": cut, "content": part}):
        assert refusal(await api.post("/files", **request)) == (422, "validation_error", "file")


async def test_every_tools_route_answers_as_the_openapi_document_says(api, url):
    async with client(url) as stranger:
        document = (await stranger.get("/openapi.json")).json()
    OpenAPIV31SpecValidator(document).validate()
    visited = set()

    async def visit(route, status, body=None, *, files=None, **fields):
        method, template = route.split()
        answer = await api.request(method, template.format(**fields), json=body, files=files)
        assert answer.status_code == status, answer.text
        described = document["paths"][template][method.lower()]["responses"][str(status)]
        visited.add(route)
        if status == 204:
            assert answer.content == b""
            return None
        schema = described["content"]["application/json"]["schema"]
        jsonschema.validate(answer.json(), schema | {"components": document["components"]})
        return answer.json()

    file = await visit("POST /files", 201, files={"file": MODULE})
    await visit("GET /files/{id}", 200, id=file["id"])
    function = await visit(
        "POST /functions", 201, {**ANY, "name": "f", "module_file_id": file["id"]}
    )
    at = {"id": function["id"]}
    await visit("POST /functions/{id}/versions", 200, FUNCTION, **at)
    await visit("POST /functions/{id}/versions", 201, FUNCTION | {"description": "New."}, **at)
    await visit("GET /functions/{id}/versions", 200, **at)
    await visit("POST /functions/{id}/versions", 201, ANY | {"source": script()}, **at)
    await visit("GET /functions/{id}/source", 200, **at)
    await visit("PATCH /functions/{id}", 200, {"live_version": 1, "journal_days": 1}, **at)
    assert (await visit("GET /functions/{id}", 200, **at))["live_version"] == 1
    assert (await visit("POST /tools/{name}/call", 200, name="function__f"))["version"] == 1
    await visit("POST /tools/calls", 200, {"calls": [{"name": "function__f"}]})
    await visit("GET /calls/{id}", 200, id=(await visit("GET /calls", 200))["data"][0]["id"])
    await visit("POST /functions/{id}/replay", 200, {}, **at)
    # A datastore may have the name of the batch route.
    await visit("POST /datastores", 201, {"name": "batch"})
    await visit("PATCH /datastores/{name}", 200, {"description": "Notes."}, name="batch")
    await visit("GET /datastores/{name}", 200, name="batch")
    count = {"op": "counter", "datastore": "batch", "counter": "n"}
    await visit("POST /datastores/batch", 200, {"operations": [count]})
    counter = {"name": "batch", "counter": "n"}
    await visit("PUT /datastores/{name}/counters/{counter}", 200, {"at_least": 9}, **counter)
    record, place = "/datastores/{datastore}/records/{key}", {"datastore": "batch", "key": "a"}
    await visit(f"PUT {record}", 201, {"data": {}}, **place)
    await visit(f"GET {record}", 200, **place)
    await visit("GET /datastores/{datastore}/records", 200, **place)
    await visit("POST /datastores/{datastore}/query", 200, {"count": True}, **place)
    await visit("GET /datastores/{name}/events", 200, name="batch")
    await visit("GET /datastores/{datastore}/history/{key}", 200, **place)
    await visit("DELETE /datastores/{datastore}/history/{key}", 204, **place)
    await visit("POST /subject-tokens", 201, {"subject": "u1"})
    for listing in ("files", "functions", "tools", "datastores", "audit", "usage"):
        assert (await visit(f"GET /{listing}", 200))["data"]
    for path in ("/usage/summary", "/healthz", "/openapi.json"):
        await visit(f"GET {path}", 200)
    await visit("DELETE /subjects/{id}", 200, id="u1")
    await visit(f"DELETE {record}", 204, **place)
    await visit("DELETE /datastores/{name}", 204, name="batch")
    await visit("DELETE /functions/{id}", 204, **at)
    await visit("DELETE /files/{id}", 204, id=file["id"])
    families = {route.split("/")[1] for route in visited}
    assert visited == {
        f"{method.upper()} {path}"
        for path, methods in document["paths"].items()
        for method in methods
        if path.split("/")[1] in families
    }


@pytest.mark.parametrize("prefix", ["/shop/v1", "/datastores"])
async def test_the_app_can_be_mounted_under_a_prefix(runtime, keys, notes, prefix):
    transport = httpx.ASGITransport(TrioDispatcherMiddleware({prefix: create_app(runtime)}))
    async with client(f"http://test{prefix}", keys.api_key, transport=transport) as api:
        assert (await api.put(RECORD + prefix, json={"data": {}})).json()["key"] == "a" + prefix
        assert (await api.get("/openapi.json")).json()["servers"] == [{"url": prefix}]
        assert refusal(await api.get("/nowhere"))[0] == 404
        account = {"email": "new@example.com", "password": "long enough to pass"}
        assert (await api.post("/api/v2/account/signup", json=account)).status_code == 403


async def test_a_large_whole_number_keeps_its_digits_however_it_is_written(api):
    module = base64.b64encode(guests.echo()).decode()
    await api.post("/functions", json={**FUNCTION, "name": "echo", "module": module})
    body = b'{"arguments": {"n": [9.87654321e18, 9007199254740993.0, 2.0, 1e300]}}'
    answer = await api.post("/tools/function__echo/call", content=body)
    assert "[9876543210000000000,9007199254740993,2,1e300]" in answer.json()["text"]
