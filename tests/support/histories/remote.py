"""As much of a handle as the workload uses, over HTTP."""

from types import SimpleNamespace

import httpx

from greenroom import GreenroomError
from greenroom.runtime.errors import outcome_unknown, unavailable
from tests.support.histories.approving import RemoteApprovals


class RemoteDoor:
    def __init__(self, http, login=None):
        self.http = http
        self.records = self.datastores = self
        self.approvals = RemoteApprovals(self._send, login)

    async def call(self, tool, arguments, **options):
        return await self._send("POST", f"/tools/{tool}/call", {"arguments": arguments, **options})

    async def batch(self, operations, **options):
        return await self._send("POST", "/datastores/batch", {"operations": operations, **options})

    async def get(self, datastore, key):
        try:
            return await self._send("GET", f"/datastores/{datastore}/records/{key}", None)
        except GreenroomError as error:
            if error.code != "not_found":
                raise

    async def query(self, datastore, **fields):
        page = await self._send("POST", f"/datastores/{datastore}/query", fields)
        return SimpleNamespace(data=[SimpleNamespace(**record) for record in page.data])

    async def _send(self, method, path, body, headers=None):
        try:
            response = await self.http.request(method, path, json=body, headers=headers)
        except httpx.ConnectError:
            raise unavailable("Nothing listens.") from None
        except (httpx.NetworkError, httpx.RemoteProtocolError):
            raise outcome_unknown("The connection broke.") from None
        if response.is_error:
            error = response.json()["error"]
            raise GreenroomError(error["code"], error["message"])
        return SimpleNamespace(**response.json())
