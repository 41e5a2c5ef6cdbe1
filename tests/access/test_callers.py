"""`callers`: whether a function is for the backend, for persons, or for both."""

import pytest

from greenroom import GreenroomError
from tests.support import guests
from tests.support.checkouts import ANY, register
from tests.support.furnishing import load, written

TOOL = "function__cancel-event"
CANCEL = {"op": "put", "datastore": "events", "key": "gala", "data": {"cancelled": True}}
MODULE = guests.answering({"result": {}, "operations": [CANCEL]})
STAFF = {"runs_as": "backend", "writes": ["events"]}
BOTH = ["backend", "persons"]


async def set_up(shop, **fields):
    await shop.datastores.create("events")
    return await register(shop, "cancel-event", MODULE, **fields)


async def can_call(caller, **options):
    """Every way of finding the tool must agree."""
    listed = TOOL in [tool.name for tool in (await caller.tools.list(**options)).data]
    try:
        await caller.tools.call(name=TOOL, **options)
    except GreenroomError as error:
        assert (error.code, listed) == ("validation_error", False)
        return False
    assert listed
    return True


@pytest.mark.parametrize(
    "fields, admitted",
    [
        (STAFF, ["backend"]),
        (STAFF | {"context": ["now"]}, ["backend"]),
        (STAFF | {"context": ["subject"]}, BOTH),
        (STAFF | {"runs_as": "caller"}, BOTH),
        (STAFF | {"writes": []}, BOTH),
        (STAFF | {"callers": BOTH}, BOTH),
        (STAFF | {"callers": ["persons"]}, ["persons"]),
        ({"callers": ["backend"]}, ["backend"]),
    ],
)
async def test_who_may_call(local_shop, fields, admitted):
    await set_up(local_shop, **fields)
    callers = {"backend": local_shop, "persons": local_shop.for_person("ann")}
    assert [kind for kind, caller in callers.items() if await can_call(caller)] == admitted


async def test_to_a_visitor_a_staff_function_does_not_exist(shop, api):
    await set_up(shop, **STAFF)
    made = (await api.post("/subject-tokens", json={"subject": "ann"})).json()
    visitor = {"Authorization": f"Bearer {made['token']}"}
    closed = await api.post(f"/tools/{TOOL}/call", json={}, headers=visitor)
    many = await api.post("/tools/calls", json={"calls": [{"name": TOOL}]}, headers=visitor)
    assert (closed.status_code, many.status_code) == (422, 422)
    assert (await shop.records.list("events")).data == []

    await shop.functions.delete((await shop.functions.list()).data[0].id)
    absent = await api.post(f"/tools/{TOOL}/call", json={}, headers=visitor)
    assert absent.json()["error"]["message"] == closed.json()["error"]["message"]


async def test_a_pinned_version_closes_with_the_live_one(local_shop):
    function = await set_up(local_shop, **STAFF, callers=BOTH)
    await local_shop.toolsets.create("desk", tools=[{"type": "tool", "name": TOOL, "version": 1}])
    ann = local_shop.for_person("ann")
    assert await can_call(ann, toolset="desk")
    await local_shop.functions.create_version(function.id, module=MODULE, **ANY, **STAFF)
    assert not await can_call(ann, toolset="desk")
    assert await can_call(local_shop, toolset="desk")


async def test_an_admin_can_list_a_tool_for_persons_and_is_told_how_to_call_it(local_shop):
    await set_up(local_shop, **STAFF, callers=["persons"])
    toolset = await local_shop.toolsets.create("desk", tools=[{"type": "tool", "name": TOOL}])
    assert toolset.missing == []
    assert await can_call(local_shop.for_person("ann"), toolset="desk")
    with pytest.raises(GreenroomError, match=r"for persons only.*for_person"):
        await local_shop.call(TOOL)


@pytest.mark.parametrize("fields", [{"callers": []}, {"callers": ["staff"]}])
async def test_what_cannot_be_meant_is_refused(local_shop, fields):
    with pytest.raises(GreenroomError) as refusal:
        await set_up(local_shop, **fields)
    assert refusal.value.field.startswith("callers")


async def test_an_export_keeps_callers(runtime, shop):
    await set_up(shop, **STAFF, callers=["persons", "persons"])
    await load(runtime, await written(runtime.export_workspace, "default"), "copy")
    (copy,) = (await (await runtime.workspace("copy")).functions.list()).data
    assert copy.callers == ["persons"]
