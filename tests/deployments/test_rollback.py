"""The deploys that are kept, and going back to one."""

import pytest

from greenroom import GreenroomError
from greenroom.runtime.effects.secrets import new_secret_key
from tests.support.databases import sql
from tests.support.deployments import function
from tests.support.marks import sqlite_only
from tests.support.renames import CENTS, CENTS_FOR_GOOD, EUROS

with_a_key = pytest.mark.environment(settings={"secret_key": new_secret_key()})


async def kept(shop):
    return (await shop.deployments.list(limit=200)).data


async def order(shop):
    return (await shop.records.get("orders", "A")).data


async def test_a_rollback_undoes_a_migration_and_can_be_rolled_back(shop, database_url):
    first = await shop.deployments.apply(app=EUROS, label="euros")
    await shop.records.put("orders", "A", {"total": 98761})
    await shop.deployments.apply(app=CENTS_FOR_GOOD)
    with pytest.raises(GreenroomError, match=r"@to_cents\.undo"):
        await shop.deployments.restore(first.id)
    second = await shop.deployments.apply(app=CENTS)
    assert (await shop.deployments.apply(app=CENTS)).id is None

    plan = await shop.deployments.restore(first.id, plan=True)
    assert (plan.status, plan.id, await order(shop)) == ("planned", None, {"cents": 9876100})
    back = await shop.deployments.restore(first.id)
    assert (back.restores, back.label, back.migrations[0].undone) == (
        first.id,
        "euros",
        ["to_cents"],
    )
    assert await order(shop) == {"total": 98761}
    await shop.deployments.restore(second.id)
    assert await order(shop) == {"cents": 9876100}
    await shop.deployments.restore(back.id)
    assert await order(shop) == {"total": 98761}

    listed = await kept(shop)
    assert len(listed) == 6 and listed[-1] == first == await shop.deployments.get(first.id)
    assert "98761" not in str(sql(database_url, "SELECT answer, project FROM deployments"))
    entries = (await shop.audit.list(event="deployment.restored")).data
    assert entries[-1].detail == {"id": back.id, "restores": first.id}


@sqlite_only
async def test_a_rollback_to_before_the_app_removes_it_once_its_migrations_are_undone(shop):
    async def functions():
        return {each.name for each in (await shop.functions.list()).data}

    old_ping = function("ping", {"from": "a manifest"}, writes=["orders"])
    first = await shop.deployments.apply(functions=[old_ping], datastores={"orders": {}})
    await shop.records.put("orders", "A", {"total": 5})
    euros = await shop.deployments.apply(app=EUROS)
    beside = await shop.deployments.apply(functions=[function("other")])
    await shop.deployments.apply(app=CENTS)
    assert "left the app alone" in (await shop.deployments.restore(beside.id)).warnings[0]
    with pytest.raises(GreenroomError, match="with the migration to_cents"):
        await shop.deployments.restore(first.id)

    await shop.deployments.restore(euros.id)
    await shop.deployments.restore(first.id)
    assert await functions() == {"ping", "other"} and await order(shop) == {"total": 5}
    assert (await shop.call("function__ping")).result == {"from": "a manifest"}
    await shop.deployments.restore(euros.id)
    assert await functions() == {"ping", "pong", "other"}


async def test_the_last_hundred_are_kept_with_their_code(shop, database_url):
    def modules():
        return len(sql(database_url, "SELECT 1 FROM modules"))

    first = await shop.deployments.apply(functions=[function("old", {"n": 1})])
    await shop.deployments.apply(functions=[function("new", {"n": 2})], prune=True)
    back = await shop.deployments.restore(first.id)
    assert (await shop.call("function__old")).result == {"n": 1}
    assert [each.name for each in back.left_alone] == ["new"]
    await shop.deployments.restore(first.id, prune=True)
    assert modules() == 2

    for number in range(98):
        await shop.deployments.apply(agents={"clerk": {"instructions": str(number)}})
    page = await shop.deployments.list(limit=99)
    assert (await shop.deployments.list(cursor=page.next_cursor)).data == [back]
    assert modules() == 1
    with pytest.raises(GreenroomError, match="among the last 100"):
        await shop.deployments.restore(first.id)


@with_a_key
async def test_secrets_keep_their_present_values_and_their_host(shop, database_url):
    def project(secret, path, host="pay.test"):
        headers = {"Authorization": secret}
        mail = {"url": f"https://mail.test/{path}?token={secret}", "datastore": "d"}
        return {
            "datastores": {"d": {}},
            "services": {"pay": {"url": f"https://{host}/{path}", "headers": headers}},
            "webhooks": {"mail": mail | {"headers": headers}},
            "hooks": {"paid": {"secret": secret}},
        }

    async def is_live(fields):
        return not (await shop.deployments.apply(**fields, plan=True)).changes

    first = await shop.deployments.apply(**project("MARKER1", "v1"))
    await shop.deployments.apply(**project("MARKER2", "v2"))
    await shop.deployments.restore(first.id)
    assert await is_live(project("MARKER2", "v1"))

    await shop.deployments.apply(**project("MARKER3", "v1", "other.test"))
    assert "keeps its present url" in (await shop.deployments.restore(first.id)).warnings[0]
    assert await is_live(project("MARKER3", "v1", "other.test"))
    stored = str(sql(database_url, "SELECT answer, project FROM deployments"))
    assert "MARKER" not in stored and "whsec_" not in stored

    await shop.deployments.apply(prune=True)
    with pytest.raises(GreenroomError, match="secrets of the hook 'paid' are gone"):
        await shop.deployments.restore(first.id)


@sqlite_only
async def test_an_export_lacks_the_code_that_only_a_kept_deploy_has(shop):
    await shop.deployments.apply(functions=[function("old")])
    [(sha256,)] = [(each.module_sha256,) for each in (await shop.functions.list()).data]
    await shop.deployments.apply(prune=True)
    pieces = []

    async def send(piece):
        pieces.append(piece)

    await shop.export.write(send)
    assert pieces and sha256.encode() not in b"".join(pieces)
