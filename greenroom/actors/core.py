"""The parts of one runtime, started in order and stopped in the opposite order."""

from collections.abc import AsyncIterator
from contextlib import AsyncExitStack, aclosing, asynccontextmanager
from dataclasses import dataclass

import trio

from greenroom.actors.access.credentials import Credentials
from greenroom.actors.housekeeping import sample_mailboxes, sweep_expired
from greenroom.actors.knowledge.ingestion import Ingestion
from greenroom.actors.knowledge.knowledge import Knowledge
from greenroom.actors.knowledge.quota import SearchQuota
from greenroom.actors.knowledge.search import EmbeddingSettings, open_search
from greenroom.actors.metrics import Metrics
from greenroom.actors.model import Model, ModelSettings, open_model
from greenroom.actors.supervisor import Supervisor
from greenroom.actors.transactions.committer import Stage
from greenroom.actors.transactions.definitions import Planner
from greenroom.actors.transactions.dispatcher import Dispatcher
from greenroom.actors.transactions.programs import ProgramCache
from greenroom.runtime.limits import Limits
from greenroom.runtime.sandbox import Sandbox
from greenroom.storage.engine.database import Database
from greenroom.storage.engine.waiting import Threads, background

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
    knowledge: Knowledge
    ingestion: Ingestion
    model: Model | None
    metrics: Metrics
    checkers: Threads  # For schemas and large documents.
    hashers: Threads  # For passwords: few, since each hash takes 64 MiB.
    is_open: bool = True


@asynccontextmanager
async def open_core(
    database: Database,
    limits: Limits,
    model_settings: ModelSettings | None,
    embedding: EmbeddingSettings,
    retention_days: int | None,
) -> AsyncIterator[Core]:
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
        screeners = await threads("screening", 2)
        model = await stack.enter_async_context(open_model(model_settings))
        nursery = await stack.enter_async_context(background())
        supervisor = Supervisor(nursery, limits.waiting_calls)
        planner = Planner(database, limits)
        search = await stack.enter_async_context(
            open_search(database, supervisor, nursery, embedding)
        )
        knowledge = Knowledge(database, search, SearchQuota(database, supervisor), screeners)
        core = Core(
            database=database,
            limits=limits,
            credentials=Credentials(database),
            planner=planner,
            programs=stage.programs,
            dispatcher=Dispatcher(supervisor, stage, planner),
            knowledge=knowledge,
            ingestion=Ingestion(knowledge, supervisor, model, limits),
            model=model,
            metrics=stage.metrics,
            checkers=checkers,
            hashers=hashers,
        )
        nursery.start_soon(core.credentials.watch)
        nursery.start_soon(core.ingestion.run)
        nursery.start_soon(sweep_expired, stage, retention_days)
        nursery.start_soon(sample_mailboxes, stage, supervisor)
        try:
            yield core
        finally:
            core.is_open = False
            try:
                with trio.move_on_after(DRAIN_SECONDS):  # Skipped if the block was cancelled.
                    await core.ingestion.drain()
                    await supervisor.drain()
            finally:
                supervisor.stop()
                # First, so that no wave commits an interrupted run as its module's timeout.
                nursery.cancel_scope.cancel()
                sandbox.interrupt()
