"""The six built-in tools, which give a model memory and procedures.

To add one, write a method and list it in `BUILT_INS`. A model reads the methods' docstrings and
the descriptions of their parameters, so a change to either changes what models are told.
"""

from dataclasses import dataclass
from typing import Annotated, Literal, Unpack

import trio
from pydantic import Field

from greenroom.actors.access.idempotent_write import IdempotentWrite
from greenroom.actors.chat.operations import KnowledgeOperations
from greenroom.runtime.access.callers import Caller
from greenroom.runtime.access.context import CallContext
from greenroom.runtime.chat.built_in_tools import (
    BuiltIn,
    SubjectArguments,
    memory_selection,
    subject_of,
)
from greenroom.runtime.documents import JsonObject, encode
from greenroom.runtime.errors import invalid
from greenroom.runtime.fields import Ordinal
from greenroom.runtime.knowledge.extraction import as_said
from greenroom.runtime.knowledge.memories import Writer
from greenroom.runtime.knowledge.messages import Message

LEARNING_SECONDS = 5  # So that a model that remembers something can recall it in its next step.

Query = Annotated[str, Field(description="What to look for, as a question or a few words.")]
Count = Annotated[int, Field(ge=1, le=100)]


@dataclass
class KnowledgeTools:
    """Each call has an instance of its own, which notes whether that call was a repeat."""

    operations: KnowledgeOperations
    caller: Caller
    idempotency_key: str | None
    is_repeat: bool = False

    async def add_memory(
        self,
        content: Annotated[str, Field(description="One fact, as a sentence that stands alone.")],
        **named: Unpack[SubjectArguments],
    ) -> object:
        """Remember a lasting fact or preference for later conversations."""
        message: Message = {"role": "user", "content": content}
        if not await self.operations.screeners.run(as_said, [message], "user"):
            raise invalid("content", "content must state a fact, without the mark [unverified].")
        accepted = await self.operations.memories.add_fact(
            content, idempotency_key=self.idempotency_key, **subject_of(self.caller, named)
        )
        self.is_repeat = accepted.idempotent_replay
        with trio.move_on_after(LEARNING_SECONDS):
            return await self.operations.tasks.wait(accepted.task_id)
        return accepted

    async def search_memories(
        self, query: Query, top_k: Count = 10, **named: Unpack[SubjectArguments]
    ) -> object:
        """Search what is remembered. No person has checked text that is marked [unverified]."""
        subject = subject_of(self.caller, named)
        found = await self.operations.memories.search(
            query=query, top_k=top_k, **memory_selection(subject)
        )
        # Without ranks and sources, which would cost a model more tokens than the memories.
        memories = []
        for memory in (hit.record for hit in found.hits):
            brief = {"id": memory.id, "content": memory.content, "created_at": memory.created_at}
            memories.append(brief if subject else brief | {"user_id": memory.subject_id})
        return {"memories": memories}

    async def recall(
        self,
        query: Query,
        with_dates: Annotated[bool, Field(description="Say when each was said.")] = False,
        **named: Unpack[SubjectArguments],
    ) -> object:
        """Get, as one text, what is remembered about a topic. Weigh what is marked [unverified]."""
        # The text does not say whose each line is, so it must not mix several persons'.
        if not (subject := subject_of(self.caller, named)):
            raise invalid("user_id", "Say whose memories to recall, with user_id or agent_id.")
        return await self.operations.memories.recall(
            query=query, with_dates=with_dates, **memory_selection(subject)
        )

    async def search_procedures(self, query: Query, top_k: Count = 5) -> object:
        """Find written procedures for a task. Read one with procedure__get before following it."""
        return await self.operations.procedures(None).search(query=query, top_k=top_k)

    async def get_procedure(self, procedure_id: str) -> object:
        """Read a procedure. No person has approved one that is marked [unverified]."""
        return await self.operations.procedures(None).get(procedure_id=procedure_id)

    async def save_procedure(
        self,
        name: str,
        description: Annotated[str, Field(description="When to use it.")],
        content: Annotated[str, Field(description="The steps.")],
        procedure_id: Annotated[str | None, Field(description="To revise an existing one.")] = None,
        expected_version: Ordinal | None = None,
        visibility: Literal["private", "team"] | None = None,
        reason: Annotated[str | None, Field(description="Why, for the reviewer.")] = None,
    ) -> object:
        """Write down how a task is done, or revise that. A person reviews it later."""
        if procedure_id is None and Writer.of(self.caller).agent is None:
            visibility = visibility or "team"  # Only an agent's own key can keep one private.
        fields: JsonObject = {
            "name": name,
            "description": description,
            "content": content,
            "reason": reason,
        }
        if visibility:
            fields["visibility"] = visibility

        write = self._idempotent_write(["procedure__save", procedure_id, expected_version, fields])
        procedures = self.operations.procedures(write)
        if procedure_id is None:
            saved = await procedures.create(**fields)
        else:
            saved = await procedures.update(
                procedure_id, expected_version=expected_version, **fields
            )
        self.is_repeat = write is not None and write.is_repeat
        return saved

    def _idempotent_write(self, request: object) -> IdempotentWrite | None:
        if self.idempotency_key is None:
            return None
        return IdempotentWrite(CallContext(self.caller, self.idempotency_key), encode(request))


BUILT_INS = {
    built_in.name: built_in
    for built_in in (
        BuiltIn("memory__add", KnowledgeTools.add_memory, "memory", writes=True),
        BuiltIn("memory__recall", KnowledgeTools.recall, "memory"),
        BuiltIn("memory__search", KnowledgeTools.search_memories, "memory"),
        BuiltIn("procedure__get", KnowledgeTools.get_procedure, "procedures"),
        BuiltIn(
            "procedure__save",
            KnowledgeTools.save_procedure,
            "procedures",
            writes=True,
            for_visitors=False,
        ),
        BuiltIn("procedure__search", KnowledgeTools.search_procedures, "procedures"),
    )
}
