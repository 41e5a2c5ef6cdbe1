"""Periodic work that no request waits for."""

import logging
from collections import Counter

import trio

from greenroom.actors.settling import Stage
from greenroom.actors.supervisor import Supervisor
from greenroom.runtime.errors import GreenroomError
from greenroom.runtime.ids import now_ms
from greenroom.storage.memories import TASKS
from greenroom.storage.statements import Statement, Statements

log = logging.getLogger("greenroom.housekeeping")
SQL = Statements("server")

SWEEP_SECONDS = 60
ROWS_PER_SWEEP = 1000  # In one transaction, so that calls never wait long behind it.


async def sweep_expired(stage: Stage) -> None:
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
                await _sweep(stage, statement)
        except GreenroomError as error:
            log.warning("Expired rows were not removed: %s", error)


async def _sweep(stage: Stage, statement: Statement) -> None:
    removed = ROWS_PER_SWEEP
    while removed == ROWS_PER_SWEEP:
        async with stage.database.transaction({"sweep": True}) as transaction:
            removed = len(await transaction.rows(statement(now=now_ms(), most=ROWS_PER_SWEEP)))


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
