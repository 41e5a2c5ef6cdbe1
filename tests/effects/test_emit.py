"""The operation `emit`."""

import json

import pytest

from tests.support.databases import sql
from tests.support.datastores import put
from tests.support.events import emit, furnish, values
from tests.support.functions import apply
from tests.support.refusals import refused


async def test_each_datastore_numbers_its_events_from_one(shop, database_url):
    await furnish(shop)
    assert values(await apply(shop, emit(n=1), emit(datastore="stock"), emit(n=2))) == [1, 1, 2]
    assert values(await apply(shop.for_person("ann"), emit(n=3))) == [None]
    assert values(await apply(shop, emit(n=4))) == [4]
    stored = sql(
        database_url, "SELECT data FROM events WHERE datastore = 'orders' ORDER BY sequence"
    )
    assert [json.loads(data)["n"] for (data,) in stored] == [1, 2, 3, 4]


async def test_only_a_call_that_commits_uses_a_sequence(shop):
    await furnish(shop)
    assert values(await apply(shop, emit(), dry_run=True)) == [1]
    failed = await apply(shop, emit(), put("orders", "k", {}) | {"if_match": "*"})
    assert failed.error_code == "conflict"
    for _ in range(2):
        assert values(await apply(shop, emit(), idempotency_key="once")) == [1]
    assert values(await apply(shop, emit())) == [2]
    audited = (await shop.audit.list(event="event.emitted")).data
    assert [entry.detail for entry in reversed(audited)] == [
        {"datastore": "orders", "event_id": event.id, "sequence": event.sequence}
        for event in (await shop.events.list("orders")).data
    ]


@pytest.mark.parametrize(
    ("operation", "cause"),
    [
        (emit(datastore="carts"), "not among the function's writes"),
        (emit(text="x" * 256 * 1024), "record_bytes"),
        (emit(type=""), "operations[0].type"),
        (emit(type="x" * 257), "id_chars"),
        (emit() | {"data": [1]}, "must be a JSON object"),
    ],
)
async def test_a_bad_event_fails_the_call(local_shop, operation, cause):
    await furnish(local_shop)
    call = await apply(local_shop, operation)
    assert (call.error_code, cause in call.text) == ("executor_failed", True), call.text


async def test_a_batch_cannot_emit(local_shop):
    await furnish(local_shop)
    with refused("validation_error", "operations[0].op"):
        await local_shop.datastores.batch([emit()])
