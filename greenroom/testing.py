"""A scratch runtime for your own tests of your functions. It is the real one, on a SQLite file."""

import tempfile
from collections.abc import AsyncIterator, Awaitable, Mapping
from contextlib import asynccontextmanager
from os import PathLike
from typing import Any, TypeVar

import trio

from greenroom.actors.handle import Handle
from greenroom.actors.runtime import Runtime, open_runtime
from greenroom.manifests import read_manifest
from greenroom.runtime.access.accounts import FirstKeys
from greenroom.runtime.documents import JsonObject
from greenroom.runtime.errors import GreenroomError

__all__ = ["Scratch", "open_scratch", "together"]

T = TypeVar("T")


class Scratch:
    runtime: Runtime
    admin: Handle

    def __init__(self, runtime: Runtime, admin: Handle, keys: FirstKeys) -> None:
        self.runtime, self.admin, self._keys = runtime, admin, keys

    async def caller(self, role: Any = "member", **rights: Any) -> Handle:
        """Acts as a new key. `rights` are those of `keys.create`: verbs, subject, policy, ..."""
        master = await self.runtime.authenticate(self._keys.master_key)
        key = await master.keys.create(self._keys.workspace_id, "test", role=role, **rights)
        return await self.runtime.authenticate(key.secret)

    async def records(self, datastore: str) -> dict[str, JsonObject]:
        """The data of every shared record, by key."""
        found: dict[str, JsonObject] = {}
        cursor: str | None = ""
        while cursor is not None:
            page = await self.admin.records.list(datastore, limit=200, cursor=cursor)
            found |= {record.key: record.data for record in page.data}
            cursor = page.next_cursor
        return found


@asynccontextmanager
async def open_scratch(
    *manifests: str | PathLike[str],
    records: Mapping[str, Mapping[str, JsonObject]] | None = None,
    **settings: Any,
) -> AsyncIterator[Scratch]:
    """Registers the functions, makes their datastores, and stores `records[datastore][key]`.

    `settings` go to `open_runtime`. No embedding model is loaded unless they name one.
    """
    functions = [await trio.to_thread.run_sync(read_manifest, path) for path in manifests]
    with tempfile.TemporaryDirectory(prefix="greenroom-") as folder:
        settings.setdefault("embedding_model", "none")
        async with open_runtime(f"sqlite:///{folder}/scratch.db", **settings) as runtime:
            keys, admin = await runtime.init(), await runtime.workspace()
            datastores = set(records or ())
            for fields in functions:
                datastores.update((await admin.functions.create(**fields)).datastores)
            for name in sorted(datastores):
                await admin.datastores.create(name)
                for key, data in (records or {}).get(name, {}).items():
                    await admin.records.put(name, key, data)
            yield Scratch(runtime, admin, keys)


async def together(*requests: Awaitable[T]) -> list[T | GreenroomError]:
    """Makes the requests at once. Their answers come in order, and a refusal as its error."""
    answers: dict[int, T | GreenroomError] = {}

    async def make(index: int, request: Awaitable[T]) -> None:
        try:
            answers[index] = await request
        except GreenroomError as error:
            answers[index] = error

    async with trio.open_nursery() as nursery:
        for index, request in enumerate(requests):
            nursery.start_soon(make, index, request)
    return [answers[index] for index in range(len(requests))]
