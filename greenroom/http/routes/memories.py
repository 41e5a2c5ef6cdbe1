"""Memories and their tasks, under /api/v2."""

from greenroom.actors.handle.knowledge.memories import Memories
from greenroom.actors.handle.knowledge.tasks import Tasks
from greenroom.http.route import IDEMPOTENT, Endpoint, Route

MEMORY_ROUTES: list[Endpoint] = [
    Route(
        "POST",
        "/api/v2/memories/add",
        Memories.add,
        headers=IDEMPOTENT,
        errors=("idempotency_conflict",),
    ),
    Route(
        "POST",
        "/api/v2/memories/search",
        Memories.search,
        errors=("quota_exceeded",),
        repeatable=True,
    ),
    Route(
        "POST",
        "/api/v2/memories/recall",
        Memories.recall,
        errors=("quota_exceeded",),
        repeatable=True,
    ),
    Route("POST", "/api/v2/memories/list", Memories.list, repeatable=True),
    Route("POST", "/api/v2/memories/get", Memories.get, under="record", repeatable=True),
    Route("POST", "/api/v2/memories/history", Memories.history, under="versions", repeatable=True),
    Route(
        "POST",
        "/api/v2/memories/update",
        Memories.update,
        under="record",
        errors=("version_conflict",),
    ),
    Route("POST", "/api/v2/memories/delete", Memories.delete, under="deleted"),
    Route("GET", "/api/v2/tasks", Tasks.list, under="tasks"),
    Route("GET", "/api/v2/tasks/{id}", Tasks.get, under="task"),
]
