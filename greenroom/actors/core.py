"""The parts of one runtime, started in order and stopped in the opposite order."""

from collections.abc import AsyncIterator
from contextlib import AsyncExitStack, aclosing, asynccontextmanager
from dataclasses import dataclass

import trio

from greenroom.actors.credentials import Credentials
from greenroom.actors.dispatcher import Dispatcher
from greenroom.actors.housekeeping import sample_mailboxes, sweep_expired
from greenroom.actors.metrics import Metrics
from greenroom.actors.planner import Planner
from greenroom.actors.programs import ProgramCache
from greenroom.actors.settling import Stage
from greenroom.actors.supervisor import Supervisor
from greenroom.runtime.limits import Limits
from greenroom.runtime.sandbox import Sandbox
from greenroom.storage.database import Database
from greenroom.storage.waiting import Threads, background

DRAIN_SECONDS = 15  # What accepted work gets at an orderly stop: more than one run's limit.
RUN_THREADS = 32  # Threads start on demand; most of these exist only beside slow modules.
LOCKED_RUN_THREADS = 8  # One for each connection that can hold locks.


@dataclass
class Core:
    database: Database
    limits: Limits
    credentials: Credentials
    planner: Planner
    programs: ProgramCache
    dispatcher: Dispatcher
    metrics: Metrics
    checkers: Threads  # For schemas and large documents.
    hashers: Threads  # For passwords: few, since each hash takes 64 MiB.
    is_open: bool = True


@asynccontextmanager
async def open_core(database: Database, limits: Limits) -> AsyncIterator[Core]:
    async with AsyncExitStack() as stack:

        async def threads(purpose: str, count: int, queue: int = 4096) -> Threads:
            return await stack.enter_async_context(aclosing(Threads(purpose, count, queue=queue)))

        sandbox = Sandbox(
            max_memory_bytes=limits.max_memory_bytes,
            concurrent_runs=RUN_THREADS + LOCKED_RUN_THREADS,
        )
        stack.callback(sandbox.close)
        stage = Stage(
            database=database,
            limits=limits,
            programs=ProgramCache(database, sandbox, await threads("the compiler", 2)),
            metrics=Metrics(),
            threads=await threads("a module run", RUN_THREADS),
            locked_threads=await threads("a locked module run", LOCKED_RUN_THREADS),
        )
        checkers, hashers = await threads("a check", 4), await threads("a password check", 2, 32)
        stack.callback(stage.programs.clear)
        nursery = await stack.enter_async_context(background())
        supervisor = Supervisor(nursery, limits.waiting_calls)
        planner = Planner(database, limits)
        core = Core(
            database=database,
            limits=limits,
            credentials=Credentials(database),
            planner=planner,
            programs=stage.programs,
            dispatcher=Dispatcher(supervisor, stage, planner),
            metrics=stage.metrics,
            checkers=checkers,
            hashers=hashers,
        )
        nursery.start_soon(core.credentials.watch)
        nursery.start_soon(sweep_expired, stage)
        nursery.start_soon(sample_mailboxes, stage, supervisor)
        try:
            yield core
        finally:
            core.is_open = False
            try:
                with trio.move_on_after(DRAIN_SECONDS):  # Skipped if the block was cancelled.
                    await supervisor.drain()
            finally:
                supervisor.stop()
                # First, so that no wave commits an interrupted run as its module's timeout.
                nursery.cancel_scope.cancel()
                sandbox.interrupt()
