"""A task: messages that were accepted, and are to become memories."""

from collections.abc import Container
from typing import Literal

from msgspec import Struct

from greenroom.runtime.access.callers import Caller
from greenroom.runtime.errors import invalid
from greenroom.runtime.knowledge.extraction import OWN_ROLE
from greenroom.runtime.knowledge.memories import MemoryType, Scope, Writer, require_storable
from greenroom.runtime.knowledge.messages import Message
from greenroom.runtime.limits import Limits

Status = Literal["queued", "running", "succeeded", "failed"]
Method = Literal["extracted", "as_said", "verbatim"]

LONGEST_WAIT_SECONDS = 60


class Accepted(Struct, frozen=True):
    task_id: str
    status: Status
    accepted_messages: int
    idempotent_replay: bool
    created_at: int


class Task(Struct, frozen=True):
    task_id: str
    status: Status
    memory_ids: list[str]
    error: str | None
    created_at: int


class StoredTask(Task, frozen=True):
    workspace_id: str

    def showing(self, readable: Container[str]) -> Task:
        memory_ids = [id for id in self.memory_ids if id in readable]
        return Task(self.task_id, self.status, memory_ids, self.error, self.created_at)


class Work(Struct, frozen=True, kw_only=True):
    """All that any process needs to carry a task out."""

    workspace_id: str
    task_id: str
    request_id: str
    writer: Writer
    method: Method
    memory_type: MemoryType
    subject_id: str
    session_id: str | None
    messages: list[Message]

    @property
    def scope(self) -> Scope:
        """The subject's memories that the writer may both read and change."""
        return Scope(self.memory_type, self.subject_id, self.writer.agent)

    @property
    def caller(self) -> Caller:
        """Enough of the writer to sign audit entries with."""
        return Caller("", "member", self.workspace_id, key_id=self.writer.key_id)

    def require_within(self, limits: Limits) -> None:
        """Only a message that would be stored as it is has to fit in one memory."""
        if len(self.messages) > (most := limits.messages_per_add):
            raise invalid("messages", f"messages has over {most} (the limit messages_per_add).")
        own_role = OWN_ROLE[self.memory_type]
        for index, message in enumerate(self.messages):
            if self.method == "verbatim" or (self.method, message["role"]) == ("as_said", own_role):
                require_storable(message["content"], f"messages[{index}].content", limits)


def method_for(mode: Literal["chat", "verbatim"], has_model: bool) -> Method:
    if mode == "verbatim":
        return "verbatim"
    return "extracted" if has_model else "as_said"


def retry_delay(attempts: int, retry_after: int | None) -> float:
    """Seconds until the next attempt: 0.5, 1.5, 4.5 and so on, or what the model asked for."""
    backoff = 0.5 * 3.0 ** min(attempts - 1, 5)
    return min(max(backoff, retry_after or 0), LONGEST_WAIT_SECONDS)
