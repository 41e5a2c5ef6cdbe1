"""The daily quota of searches, and their usage records. Searches that wait share one commit."""

from collections.abc import Sequence
from dataclasses import replace
from typing import NamedTuple

from greenroom.actors.mailbox import Envelope
from greenroom.actors.supervisor import Address, Supervisor
from greenroom.runtime.access.audit import new_usage
from greenroom.runtime.access.callers import Caller
from greenroom.runtime.clock import Clock
from greenroom.runtime.errors import GreenroomError
from greenroom.runtime.ids import DAY_MS
from greenroom.storage.engine import locks
from greenroom.storage.engine.database import Database
from greenroom.storage.engine.statements import Statements
from greenroom.storage.rows.audit import SQL as AUDIT

SQL = Statements("knowledge/quota")


class _Charge(NamedTuple):
    caller: Caller
    workspace_ids: Sequence[str]
    name: str


class SearchQuota:
    def __init__(self, database: Database, supervisor: Supervisor, clock: Clock) -> None:
        self._database = database
        self._supervisor = supervisor
        self._clock = clock

    async def spend(self, caller: Caller, workspace_ids: Sequence[str], name: str) -> None:
        """Counts one search called `name` in each workspace, or in none with `quota_exceeded`."""
        address = Address("quota", caller.account_id, "searches")
        await self._supervisor.ask(address, lambda: self, _Charge(caller, workspace_ids, name))

    async def serve(self, envelopes: Sequence[Envelope]) -> None:
        charges: list[_Charge] = [envelope.message for envelope in envelopes]
        ids = {id for charge in charges for id in charge.workspace_ids}
        usage = []
        lock = {locks.searches(charges[0].caller.account_id): True}
        async with self._database.transaction(lock) as transaction:
            day, elapsed_ms = divmod(self._clock.now_ms(), DAY_MS)
            rows = await transaction.rows(SQL.standing(ids=[(id,) for id in ids], day=day))
            quotas = {id: quota for id, quota, _ in rows if quota is not None}
            used = {id: searches for id, _, searches in rows}
            for envelope, (caller, workspace_ids, name) in zip(envelopes, charges, strict=True):
                if spent := [id for id in workspace_ids if id in quotas and used[id] >= quotas[id]]:
                    envelope.answer(_exceeded(spent[0], quotas[spent[0]], DAY_MS - elapsed_ms))
                    continue
                for id in workspace_ids:
                    used[id] += 1
                    usage.append(new_usage(replace(caller, workspace_id=id), "retrieval", name))
            if usage:
                counts = SQL.put_counts(rows=[(id, day, used[id]) for id in used])
                await transaction.execute(counts, AUDIT.insert_usage(rows=usage))
        for envelope in envelopes:
            envelope.answer(None)


def _exceeded(workspace_id: str, quota: int, wait_ms: int) -> GreenroomError:
    return GreenroomError(
        "quota_exceeded",
        f"The workspace {workspace_id} has used its {quota} searches for today "
        "(search_quota_per_day). The count starts again at midnight UTC.",
        retry_after=-(-wait_ms // 1000),
    )
