"""Deciding which versions of procedures are trusted. Only the account's owner gets here."""

import builtins
from collections.abc import Sequence
from typing import Annotated

from msgspec import Struct
from msgspec.structs import replace
from pydantic import Field
from typing_extensions import TypedDict

from greenroom.actors.handle.review import OWNER
from greenroom.actors.handle.service import Service, operation, paged
from greenroom.runtime.errors import GreenroomError, not_found
from greenroom.runtime.fields import Ordinal, strict
from greenroom.runtime.knowledge.procedures import StoredProcedure, StoredVersion, rejecting
from greenroom.runtime.knowledge.review import Queue, Verdict
from greenroom.runtime.paging import DEFAULT_PAGE_SIZE, Page, PageSize
from greenroom.storage.engine.database import Transaction
from greenroom.storage.knowledge.procedures import PROCEDURES as SQL
from greenroom.storage.knowledge.procedures import (
    load_procedure,
    load_version,
    load_versions,
    save_procedure,
)


@strict
class ShownVersion(TypedDict):
    procedure_id: str
    version: Ordinal


ManyShown = Annotated[list[ShownVersion], Field(min_length=1, max_length=200)]


class VersionToReview(Struct, frozen=True):
    procedure: StoredProcedure
    version: StoredVersion
    approved: StoredVersion | None


class ProcedureReview(Service):
    @operation(OWNER)
    async def list(
        self,
        *,
        queue: Queue = "pending",
        limit: PageSize = DEFAULT_PAGE_SIZE,
        cursor: str | None = None,
    ) -> Page[VersionToReview]:
        """Lists, for each procedure, the newest version that is not approved."""
        items: dict[str, VersionToReview] = {}

        async def fetch(after: str | None, most: int) -> Sequence[StoredProcedure]:
            query = SQL.find(
                workspace_id=self._workspace_id, status="active", after=after, limit=most
            )
            procedures = await self._core.database.all(query, StoredProcedure)
            for procedure in procedures:
                if len(items) <= limit and (item := await self._item(procedure, queue)):
                    items[procedure.id] = item
            return procedures

        page = await paged(fetch, lambda p: p.id, limit, cursor, lambda p: p.id in items)
        return Page([items[procedure.id] for procedure in page.data], page.next_cursor)

    @operation(OWNER)
    async def approve(self, procedures: ManyShown) -> None:
        """Verifies and serves exactly these versions: all of them, or none if one has changed."""
        await self._answer(procedures, "approved")

    @operation(OWNER)
    async def reject(self, procedures: ManyShown) -> None:
        """Withholds exactly these versions: all, or none if one is no longer the newest."""
        await self._answer(procedures, "rejected")

    async def _item(self, procedure: StoredProcedure, queue: Queue) -> VersionToReview | None:
        database = self._core.database
        number = procedure.latest_version if queue == "rejected" else procedure.review_version
        if number is None:
            return None
        version = await load_version(database, procedure, number)
        belongs = {
            "pending": True,
            "withheld": version.withheld_because is not None,
            "served": number == procedure.served_version,
            "rejected": version.verification == "rejected",
        }
        if not belongs[queue]:
            return None
        served = await load_version(database, procedure, procedure.shown_version)
        return VersionToReview(
            procedure, version, served if served.verification == "verified" else None
        )

    async def _answer(self, shown: builtins.list[ShownVersion], verdict: Verdict) -> None:
        async with self._core.knowledge.changing(self._workspace_id) as transaction:
            for index, item in enumerate(shown):
                await self._decide(transaction, item, verdict, f"procedures[{index}]")
                await transaction.execute(self._audit(f"procedure.{verdict}", dict(item)))

    async def _decide(
        self, transaction: Transaction, item: ShownVersion, verdict: Verdict, field: str
    ) -> None:
        procedure = await load_procedure(transaction, self._workspace_id, item["procedure_id"])
        if procedure is None:
            raise not_found("procedure").on(field)
        if item["version"] not in (procedure.review_version, procedure.latest_version):
            message = "A procedure has changed since it was shown. Nothing was decided; look again."
            raise GreenroomError("version_conflict", message, field=field)
        version = await load_version(transaction, procedure, item["version"])
        if verdict == "approved":
            judged = [replace(version, verification="verified", withheld_because=None)]
        else:
            versions = await load_versions(transaction, procedure)
            judged = await self._core.knowledge.screeners.run(rejecting, version, versions)
        await save_procedure(transaction, procedure, *judged)
