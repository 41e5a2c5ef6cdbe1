"""The account of `dev`. Its secrets are kept in the clear, so that each start can print them."""

from contextlib import suppress

import trio

from greenroom.actors.runtime import Runtime
from greenroom.dev_folder import DevFolder
from greenroom.runtime.errors import GreenroomError

EMAIL = "admin@localhost"


async def dev_account(runtime: Runtime, folder: DevFolder) -> dict[str, str]:
    """Its `email`, `password` and `key`."""
    kept = await trio.to_thread.run_sync(folder.read, "account")
    if kept.keys() == {"email", "password", "key"}:
        with suppress(GreenroomError):
            await runtime.authenticate(kept["key"])
            return kept
    if await runtime.accounts.any_exist():  # The key was revoked, or its file is lost.
        password, key = await _renew(runtime)
    else:
        first = await runtime.init(EMAIL)
        password, key = first.password, first.api_key
    account = {"email": EMAIL, "password": password, "key": key}
    await trio.to_thread.run_sync(folder.write, "account", account)
    return account


async def _renew(runtime: Runtime) -> tuple[str, str]:
    password = await runtime.reset_password(EMAIL)
    owner = await runtime.resume((await runtime.accounts.login(EMAIL, password)).secret)
    workspace_id = (await (await runtime.workspace()).whoami()).workspace_id
    assert workspace_id
    return password, (await owner.keys.create(workspace_id, "dev", role="admin")).secret
