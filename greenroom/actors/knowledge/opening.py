"""Starting the actors of memories, procedures and search."""

from collections.abc import AsyncIterator
from contextlib import asynccontextmanager

from greenroom.actors.knowledge.ingestion import Ingestion
from greenroom.actors.knowledge.knowledge import Knowledge
from greenroom.actors.knowledge.quota import SearchQuota
from greenroom.actors.knowledge.search import EmbeddingSettings, open_search
from greenroom.actors.knowledge.tuning import KnowledgeTuning
from greenroom.actors.model import Model
from greenroom.actors.supervisor import Supervisor
from greenroom.runtime.clock import Clock
from greenroom.runtime.limits import Limits
from greenroom.storage.engine.database import Database
from greenroom.storage.engine.waiting import Threads


@asynccontextmanager
async def open_knowledge(
    database: Database,
    supervisor: Supervisor,
    *,
    limits: Limits,
    clock: Clock,
    tuning: KnowledgeTuning,
    model: Model | None,
    embedding: EmbeddingSettings,
    screeners: Threads,
) -> AsyncIterator[tuple[Knowledge, Ingestion]]:
    async with open_search(database, supervisor, embedding, tuning) as search:
        quota = SearchQuota(database, supervisor, clock)
        knowledge = Knowledge(database, search, quota, screeners, clock, tuning)
        ingestion = Ingestion(knowledge, supervisor, model, limits)
        supervisor.start_task("memory tasks", ingestion.run)
        yield knowledge, ingestion
