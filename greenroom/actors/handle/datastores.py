"""Defining datastores, and batches across them."""

from typing import Unpack

from msgspec.structs import replace

from greenroom.actors.handle.service import Service, operation, paged
from greenroom.runtime.access.callers import Needs
from greenroom.runtime.access.context import CallContext
from greenroom.runtime.errors import GreenroomError, invalid, not_found
from greenroom.runtime.fields import Identifier, Name
from greenroom.runtime.ids import now_ms
from greenroom.runtime.paging import DEFAULT_PAGE_SIZE, Page, PageSize
from greenroom.runtime.schemas import check_schema
from greenroom.runtime.transactions.datastores import (
    BatchResult,
    Datastore,
    DatastoreFields,
    Operations,
)
from greenroom.runtime.transactions.waves.batch import Batch
from greenroom.runtime.transactions.waves.read_set import DefinitionKey
from greenroom.storage.engine.database import Reader, Transaction
from greenroom.storage.transactions.definitions import DATASTORES as SQL
from greenroom.storage.transactions.definitions import (
    datastore_query,
    stamped_datastore,
    stamped_function,
)

READER, MEMBER, ADMIN = (Needs(role, "datastores") for role in ("reader", "member", "admin"))


class Datastores(Service):
    @operation(ADMIN)
    async def create(self, name: Name, **fields: Unpack[DatastoreFields]) -> Datastore:
        """Creates a datastore."""
        self._require_write(name)
        await self._check_schema(fields)
        async with self._redefining(DefinitionKey("datastore", name)) as transaction:
            if await stamped_datastore(transaction, self._workspace_id, name):
                message = f"A datastore named {name!r} exists already."
                raise GreenroomError("already_exists", message, field="name")
            now = now_ms()
            blank = Datastore(name, None, None, None, False, now, now)
            return await self._save(transaction, blank, fields, "datastore.created")

    @operation(READER)
    async def get(self, name: str) -> Datastore:
        """Reads a datastore's definition."""
        return await self._find(self._core.database, name)

    @operation(READER)
    async def list(
        self, *, limit: PageSize = DEFAULT_PAGE_SIZE, cursor: str | None = None
    ) -> Page[Datastore]:
        """Lists datastores by name."""
        return await paged(
            lambda after, most: self._core.database.all(
                SQL.find(workspace_id=self._workspace_id, after=after, limit=most), Datastore
            ),
            lambda datastore: datastore.name,
            limit,
            cursor,
            visible=lambda datastore: datastore.visible_to(self._caller),
        )

    @operation(ADMIN)
    async def update(self, name: str, **fields: Unpack[DatastoreFields]) -> Datastore:
        """Changes the fields given; null clears one. A schema applies to later writes."""
        await self._check_schema(fields)
        async with self._redefining(DefinitionKey("datastore", name)) as transaction:
            current = replace(await self._find(transaction, name), updated_at=now_ms())
            self._require_write(name)
            return await self._save(transaction, current, fields, "datastore.updated")

    @operation(ADMIN)
    async def delete(self, name: str) -> None:
        """Deletes a datastore with its records and counters."""
        where = {"workspace_id": self._workspace_id, "name": name}
        async with self._redefining(DefinitionKey("datastore", name)) as transaction:
            await self._find(transaction, name)
            self._require_write(name)
            if user := await transaction.value(SQL.live_user(**where)):
                message = f"The live version of the function {user!r} uses this datastore."
                raise GreenroomError("in_use", message)
            await transaction.execute(
                SQL.delete(**where),
                SQL.delete_records(**where),
                SQL.delete_counters(**where),
                self._audit("datastore.deleted", {"name": name}),
            )

    @operation(MEMBER)
    async def batch(
        self, operations: Operations, *, idempotency_key: Identifier | None = None
    ) -> BatchResult:
        """Applies operations in order, across datastores, in one transaction or not at all."""
        context = CallContext(self._caller, idempotency_key)
        return await self._core.dispatcher.write(Batch, context, operations)

    async def _find(self, reader: Reader, name: str) -> Datastore:
        found = await stamped_datastore(reader, self._workspace_id, name)
        if found is None or not found[0].visible_to(self._caller):
            raise not_found("datastore")
        return found[0]

    def _require_write(self, name: str) -> None:
        allows = self._caller.policy.allows
        if not (allows("read", "datastore", name) and allows("write", "datastore", name)):
            raise GreenroomError("denied_by_policy", f"This key may not change {name!r}.")

    async def _check_schema(self, fields: DatastoreFields) -> None:
        if (schema := fields.get("schema")) is not None:
            await self._core.checkers.run(check_schema, schema, "schema")

    async def _save(
        self, transaction: Transaction, before: Datastore, fields: DatastoreFields, event: str
    ) -> Datastore:
        if guard := fields.get("write_function"):
            found = await stamped_function(transaction, self._workspace_id, guard)
            if found is None or not self._caller.policy.allows("read", "tool", found[0].tool_name):
                raise invalid("write_function", f"There is no function named {guard!r}.")
            if found[0].writes:
                raise invalid("write_function", f"{guard!r} declares writes, so it cannot be one.")
        datastore = replace(before, **fields)
        datastore = replace(datastore, open_to_persons=bool(datastore.open_to_persons))
        await transaction.execute(
            datastore_query(self._workspace_id, datastore),
            self._audit(event, {"name": datastore.name, "fields": sorted(fields)}),
        )
        return datastore
