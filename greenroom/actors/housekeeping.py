"""Periodic work that no request waits for."""

import logging
from collections import Counter

import trio

from greenroom.actors.supervisor import Supervisor
from greenroom.actors.transactions.committer import Stage
from greenroom.runtime.access.audit import AUDIT_PREFIX, USAGE_PREFIX
from greenroom.runtime.errors import GreenroomError
from greenroom.runtime.ids import DAY_MS, earliest_id, now_ms
from greenroom.storage.access.audit import SQL as TRAIL
from greenroom.storage.engine.statements import Query, Statements
from greenroom.storage.knowledge.memories import TASKS

log = logging.getLogger("greenroom.housekeeping")
SQL = Statements("engine/server")

SWEEP_SECONDS = 60
ROWS_PER_SWEEP = 1000  # In one transaction, so that calls never wait long behind it.


async def sweep_expired(stage: Stage, retention_days: int | None) -> None:
    statements = (
        SQL.sweep_receipts,
        SQL.sweep_subject_tokens,
        SQL.sweep_logins,
        SQL.sweep_login_attempts,
        TASKS.sweep,
    )
    while True:
        await trio.sleep(SWEEP_SECONDS)
        stage.programs.expire()
        try:
            for statement in statements:
                await _sweep(stage, statement(now=now_ms(), most=ROWS_PER_SWEEP))
            if retention_days:
                await _sweep_trail(stage, now_ms() - retention_days * DAY_MS)
        except GreenroomError as error:
            log.warning("Expired rows were not removed: %s", error)


async def _sweep_trail(stage: Stage, before_ms: int) -> None:
    for statement, prefix in ((TRAIL.sweep_audit, AUDIT_PREFIX), (TRAIL.sweep_usage, USAGE_PREFIX)):
        before = earliest_id(prefix, max(before_ms, 0))
        for (workspace_id,) in await stage.database.rows(SQL.workspace_ids()):
            query = statement(workspace_id=workspace_id, before=before, most=ROWS_PER_SWEEP)
            await _sweep(stage, query)


async def _sweep(stage: Stage, query: Query) -> None:
    removed = ROWS_PER_SWEEP
    while removed == ROWS_PER_SWEEP:
        async with stage.database.transaction({"sweep": True}) as transaction:
            removed = len(await transaction.rows(query))


async def sample_mailboxes(stage: Stage, supervisor: Supervisor) -> None:
    """Sampled, because with several workers a scrape reaches only one of them."""
    depths = Counter({"function": 0, "datastore": 0, "batch": 0})
    while True:
        for address, depth in supervisor.depths().items():
            depths[address.kind] += depth
        for kind in depths:
            stage.metrics.mailbox_depth.labels(kind).set(depths[kind])
            depths[kind] = 0
        await trio.sleep(1)
