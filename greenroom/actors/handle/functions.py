"""Registering functions and managing their versions."""

from typing import Unpack

from msgspec import convert
from msgspec.structs import asdict, replace

from greenroom.actors.handle.service import Service, operation, paged
from greenroom.runtime.access.callers import Needs
from greenroom.runtime.documents import encode_sorted
from greenroom.runtime.errors import GreenroomError, invalid, not_found
from greenroom.runtime.fields import Name, Ordinal
from greenroom.runtime.ids import new_id, now_ms
from greenroom.runtime.paging import DEFAULT_PAGE_SIZE, Page, PageSize, number_in
from greenroom.runtime.transactions.functions import (
    TOOL_PREFIX,
    Definition,
    Function,
    UnchangedFunction,
    VersionFields,
    define,
)
from greenroom.runtime.transactions.waves.plans import ModuleRef
from greenroom.runtime.transactions.waves.read_set import DefinitionKey
from greenroom.storage.engine.database import Reader, Transaction
from greenroom.storage.engine.statements import Statements
from greenroom.storage.transactions.definitions import (
    DATASTORES,
    function_query,
    stamped_function,
    version_queries,
)
from greenroom.storage.transactions.definitions import FUNCTIONS as SQL

FILES = Statements("transactions/files")
READER = Needs("reader", "tooling", no_persons=True)  # Persons have the list of tools.
ADMIN = Needs("admin", "tooling")


class Functions(Service):
    @operation(ADMIN)
    async def create(self, name: Name, **fields: Unpack[VersionFields]) -> Function:
        """Registers a function and its version 1."""
        self._require_write(name)
        definition, module = await self._define(fields)
        async with self._redefining(DefinitionKey("function", name)) as transaction:
            if await stamped_function(transaction, self._workspace_id, name):
                message = f"A function named {name!r} exists already. Add a version to it."
                raise GreenroomError("already_exists", message, field="name")
            now = now_ms()
            function = Function(
                **asdict(definition),
                id=new_id("fn"),
                name=name,
                tool_name=TOOL_PREFIX + name,
                version=1,
                live_version=1,
                enabled=True,
                created_at=now,
                updated_at=now,
            )
            await self._add_version(transaction, function, module, "function.created")
            return function

    @operation(ADMIN)
    async def create_version(
        self, id: str, *, activate: bool = True, **fields: Unpack[VersionFields]
    ) -> Function:
        """Adds the next version, unless it differs in nothing from the latest."""
        key = await self._changeable(id)
        definition, module = await self._define(fields)
        async with self._redefining(key) as transaction:
            latest = await self._find(transaction, id)
            if encode_sorted(latest.definition) == encode_sorted(definition):
                return convert(asdict(latest), UnchangedFunction)
            if definition.writes:
                await self._refuse_if_guard(transaction, key.name, "so it cannot declare writes")
            version = latest.version + 1
            function = replace(
                latest,
                **asdict(definition),
                version=version,
                live_version=version if activate else latest.live_version,
                updated_at=now_ms(),
            )
            await self._add_version(transaction, function, module, "function.version_created")
            return function

    @operation(ADMIN)
    async def deploy(self, name: Name, **fields: Unpack[VersionFields]) -> Function:
        """`create`, or else `create_version`: for a program that does so at every start."""
        try:
            return await self.create(name, **fields)
        except GreenroomError as error:
            if error.code != "already_exists":
                raise
        if (found := await stamped_function(self._core.database, self._workspace_id, name)) is None:
            raise not_found("function")
        return await self.create_version(found[0].id, **fields)

    @operation(READER)
    async def get(self, id: str) -> Function:
        """Reads a function at its latest version."""
        return await self._find(self._core.database, id)

    @operation(READER)
    async def list(
        self, *, limit: PageSize = DEFAULT_PAGE_SIZE, cursor: str | None = None
    ) -> Page[Function]:
        """Lists functions by name, each at its latest version."""
        where = {"workspace_id": self._workspace_id, "version": None, "live": False}
        return await paged(
            lambda after, most: self._core.database.all(
                SQL.find(**where, after=after, limit=most), Function
            ),
            lambda function: function.name,
            limit,
            cursor,
            self._is_visible,
        )

    @operation(READER)
    async def versions(
        self, id: str, *, limit: PageSize = DEFAULT_PAGE_SIZE, cursor: str | None = None
    ) -> Page[Function]:
        """Lists a function's versions, oldest first."""
        await self._find(self._core.database, id)
        where = {"workspace_id": self._workspace_id, "id": id}
        return await paged(
            lambda after, most: self._core.database.all(
                SQL.versions(**where, after=number_in(after), limit=most), Function
            ),
            lambda function: str(function.version),
            limit,
            cursor,
            self._is_visible,
        )

    @operation(ADMIN)
    async def update(
        self, id: str, *, live_version: Ordinal | None = None, enabled: bool | None = None
    ) -> Function:
        """Rolls forward or back to a version, or takes the tool out of service and back."""
        key = await self._changeable(id)
        async with self._redefining(key) as transaction:
            function = replace(await self._find(transaction, id), updated_at=now_ms())
            if live_version is not None:
                found = await stamped_function(
                    transaction, self._workspace_id, key.name, live_version
                )
                if found is None:
                    raise invalid("live_version", f"The versions are 1 to {function.version}.")
                if found[0].writes:
                    await self._refuse_if_guard(transaction, key.name, "and that version writes")
                function = replace(function, live_version=live_version)
            if enabled is not None:
                function = replace(function, enabled=enabled)
            state = {"live_version": function.live_version, "enabled": function.enabled}
            await transaction.execute(
                function_query(self._workspace_id, function),
                self._audit("function.updated", {"name": key.name} | state),
            )
            return function

    @operation(ADMIN)
    async def delete(self, id: str) -> None:
        """Deletes a function with all its versions."""
        key = await self._changeable(id)
        where = {"workspace_id": self._workspace_id, "id": id}
        async with self._redefining(key) as transaction:
            await self._find(transaction, id)
            await self._refuse_if_guard(transaction, key.name, "so it cannot be deleted")
            await transaction.execute(
                SQL.delete(**where),
                SQL.delete_versions(**where),
                SQL.delete_datastores(**where),
                self._audit("function.deleted", {"name": key.name}),
            )
            await transaction.execute(SQL.delete_unused_modules(workspace_id=self._workspace_id))

    def _is_visible(self, function: Function) -> bool:
        if self._caller.role == "admin":
            return self._caller.policy.allows("read", "tool", function.tool_name)
        return function.offered_to(self._caller)

    async def _find(self, reader: Reader, id: str) -> Function:
        query = SQL.find(workspace_id=self._workspace_id, id=id, version=None, live=False, limit=1)
        function = await reader.first(query, Function)
        if function is None or not self._is_visible(function):
            raise not_found("function")
        return function

    async def _changeable(self, id: str) -> DefinitionKey:
        name = (await self._find(self._core.database, id)).name
        self._require_write(name)
        return DefinitionKey("function", name)

    def _require_write(self, name: str) -> None:
        allows, tool = self._caller.policy.allows, TOOL_PREFIX + name
        if not (allows("read", "tool", tool) and allows("write", "tool", tool)):
            raise GreenroomError("denied_by_policy", f"This key may not change {tool!r}.")

    async def _refuse_if_guard(self, reader: Reader, name: str, consequence: str) -> None:
        query = DATASTORES.find(workspace_id=self._workspace_id, write_function=name, limit=1)
        if datastore := await reader.value(query):
            raise GreenroomError(
                "in_use",
                f"This is the write function of the datastore {datastore!r}, {consequence}.",
            )

    async def _define(self, fields: VersionFields) -> tuple[Definition, bytes]:
        module, file_id = fields.get("module"), fields.get("module_file_id")
        if (module is None) == (file_id is None):
            raise invalid("module", "Give exactly one of module and module_file_id.")
        if module is None:
            Needs("admin", "files").check(self._caller)
            content = FILES.content(workspace_id=self._workspace_id, id=file_id)
            if (module := await self._core.database.value(content)) is None:
                raise invalid("module_file_id", "There is no such file.")
        definition = await self._core.checkers.run(define, fields, module, self._core.limits)
        ref = ModuleRef(definition.module_sha256, definition.wasi, definition.memory_limit_bytes)
        await self._core.programs.admit(self._workspace_id, ref, module)
        return definition, module

    async def _add_version(
        self, transaction: Transaction, function: Function, module: bytes, event: str
    ) -> None:
        sha256 = function.module_sha256
        await transaction.execute(
            function_query(self._workspace_id, function),
            *version_queries(self._workspace_id, function),
            SQL.insert_module(workspace_id=self._workspace_id, sha256=sha256, content=module),
            self._audit(
                event, {"name": function.name, "version": function.version, "module_sha256": sha256}
            ),
        )
