"""A server loads a large library only once it has a use for it."""

import os
import re

from tests.support.marks import sqlite_only
from tests.support.servers import client, server_process

LARGE = {"cryptography", "jwt", "pygments", "mcp", "httpx", "numpy", "openpyxl", "rich"}


@sqlite_only
async def test_a_plain_server_imports_no_library_that_it_does_not_use(database_url, keys):
    variables = os.environ | {"PYTHONPROFILEIMPORTTIME": "1", "GREENROOM_SECRET_KEY": ""}
    async with (
        server_process(database_url, env=variables) as server,
        client(server.url, keys.api_key) as api,
    ):

        def imported():
            return LARGE & {*re.findall(r"^import time:.*\| +(\w+)", server.log.read_text(), re.M)}

        assert (await api.post("/datastores", json={"name": "notes"})).is_success
        assert (await api.put("/datastores/notes/records/a", json={"data": {}})).is_success
        assert (await api.post("/tools/function__absent/call", json={})).is_client_error
        assert imported() == set()

        assert (await api.get("/dashboard", follow_redirects=True)).is_success
        assert imported() == {"pygments"}
