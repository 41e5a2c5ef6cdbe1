"""Keys and tokens of every kind, and short ways to see what they may do."""

import pytest

from greenroom import GreenroomError
from tests.support.guests import answering

VERBS = ["tooling", "datastores", "files", "memory", "procedures", "chat"]


class Issuer:
    """Makes keys in the workspace that `init` made."""

    def __init__(self, runtime, keys):
        self.runtime, self.keys = runtime, keys

    async def master(self):
        return await self.runtime.authenticate(self.keys.master_key)

    async def key(self, role="member", **fields):
        master = await self.master()
        return await master.keys.create(self.keys.workspace_id, "test", role=role, **fields)

    async def handle(self, role="member", **fields):
        return await self.runtime.authenticate((await self.key(role, **fields)).secret)

    async def visitor(self, person, **fields):
        token = await (await self.handle(**fields)).subjects.create_token(person)
        return await self.runtime.authenticate(token.token)


async def refusal(operation):
    with pytest.raises(GreenroomError) as caught:
        await operation
    return caught.value.code


async def register(shop, name, module=None, **fields):
    module = module or answering({"result": {}})
    return await shop.functions.create(
        name=name, description=name, parameters={"type": "object"}, module=module, **fields
    )


async def function_tools(handle):
    """What a key is offered, less the built-in tools."""
    return [tool for tool in (await handle.tools.list()).data if tool.name.startswith("function__")]


async def data_of(api, route, **body):
    response = await api.post(f"/api/v2/{route}", json=body)
    assert response.status_code == 200, response.text
    return response.json()["data"]
