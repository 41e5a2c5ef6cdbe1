"""Memory and procedures as tools. Each is a thin face on the handle's own operation."""

import inspect
from collections.abc import Awaitable, Callable
from functools import cache
from typing import Annotated, Any, Literal, NamedTuple, NotRequired, Unpack

import trio
from pydantic import Field
from typing_extensions import TypedDict

from greenroom.actors.access.idempotent_write import IdempotentWrite
from greenroom.actors.handle.memories import Memories
from greenroom.actors.handle.procedures import Procedures
from greenroom.actors.handle.service import Service
from greenroom.actors.handle.tasks import Tasks
from greenroom.runtime.access.callers import Caller, Verb
from greenroom.runtime.access.context import CallContext
from greenroom.runtime.documents import JsonObject, as_text, encode
from greenroom.runtime.errors import ErrorCode, GreenroomError, invalid
from greenroom.runtime.fields import Identifier, Ordinal
from greenroom.runtime.ids import new_id, now_ms
from greenroom.runtime.knowledge.extraction import Message, as_said
from greenroom.runtime.knowledge.memories import Writer
from greenroom.runtime.signatures import Signature
from greenroom.runtime.transactions.functions import may_use_tool
from greenroom.runtime.transactions.tools import CallRequest, Tool, ToolCall, no_such_tool

LEARNING_SECONDS = 5  # So that a model that remembers something can recall it in its next step.

# What the model can mend by calling differently. Anything else is its caller's to handle.
_FAILURES: dict[ErrorCode, str] = {
    "validation_error": "invalid_arguments",
    "too_large": "invalid_arguments",
    "not_found": "invalid_arguments",
    "retired": "invalid_arguments",
    "forbidden": "denied_by_policy",
    "version_conflict": "conflict",
}

Query = Annotated[str, Field(description="What to look for, as a question or a few words.")]
Count = Annotated[int, Field(ge=1, le=100)]


class Whose(TypedDict):
    user_id: NotRequired[Annotated[Identifier | None, Field(description="The user it is about.")]]
    agent_id: NotRequired[Annotated[Identifier | None, Field(description="Or the agent.")]]


class BuiltInTools(Service):
    """The docstrings of the tools are what a model reads."""

    _idempotency_key: str | None = None
    _is_repeat = False

    def offered(self) -> list[Tool]:
        is_person = self._caller.person is not None
        return [_describe(name, is_person) for name in _TOOLS if _may_have(self._caller, name)]

    def require(self, request: CallRequest) -> Tool:
        name, version = request["name"], request.get("version")
        if name not in _TOOLS or not _may_have(self._caller, name) or version not in (None, 1):
            raise no_such_tool(name, version)
        if request.get("dry_run") and _TOOLS[name].writes:
            raise invalid("dry_run", f"{name} has no dry run.")
        return _describe(name, self._caller.person is not None)

    async def call(self, request: CallRequest) -> ToolCall:
        tool, started = self.require(request), now_ms()
        method, arguments = _TOOLS[tool.name].method, request.get("arguments") or {}
        self._idempotency_key = request.get("idempotency_key")
        try:
            if self._caller.person is not None and arguments.keys() & Whose.__annotations__:
                raise invalid(None, "This tool is fixed to the current user. Name nobody.")
            checked = _signature(method).validate(arguments, self._core.limits)
            text, error_code = as_text(await method(self, **checked)), None
        except GreenroomError as error:
            if error.code not in _FAILURES:
                raise
            text, error_code = error.message, _FAILURES[error.code]
        status: Literal["failed", "succeeded"] = "failed" if error_code else "succeeded"
        return ToolCall(
            new_id("call"),
            tool.name,
            1,
            status,
            text,
            error_code,
            idempotent_replay=self._is_repeat,
            duration_ms=max(0, now_ms() - started),
        )

    async def _remember(
        self,
        content: Annotated[str, Field(description="One fact, as a sentence that stands alone.")],
        **whose: Unpack[Whose],
    ) -> object:
        """Remember a lasting fact or preference for later conversations."""
        message: Message = {"role": "user", "content": content}
        if not await self._core.knowledge.screeners.run(as_said, [message], "user"):
            raise invalid("content", "content must state a fact, without the mark [unverified].")
        memories, tasks = Memories(self._core, self._caller), Tasks(self._core, self._caller)
        accepted = await memories.add_fact(
            content, idempotency_key=self._idempotency_key, **self._subject(whose)
        )
        self._is_repeat = accepted.idempotent_replay
        with trio.move_on_after(LEARNING_SECONDS):
            return await tasks.wait(accepted.task_id)
        return accepted

    async def _search_memories(
        self, query: Query, top_k: Count = 10, **whose: Unpack[Whose]
    ) -> object:
        """Search what is remembered. No person has checked text that is marked [unverified]."""
        found = await Memories(self._core, self._caller).search(
            query=query, top_k=top_k, **self._selection(whose)
        )
        is_one_subject = bool(self._subject(whose))
        # Without ranks and sources, which would cost a model more tokens than the memories.
        memories = [
            {"id": r.id, "content": r.content, "created_at": r.created_at}
            | ({} if is_one_subject else {"user_id": r.subject_id})
            for r in (hit.record for hit in found.hits)
        ]
        return {"memories": memories}

    async def _recall(self, query: Query, **whose: Unpack[Whose]) -> object:
        """Get, as one text, what is remembered about a topic. Weigh what is marked [unverified]."""
        return await Memories(self._core, self._caller).recall(
            query=query, **self._selection(whose)
        )

    async def _search_procedures(self, query: Query, top_k: Count = 5) -> object:
        """Find written procedures for a task. Read one with procedure__get before following it."""
        return await Procedures(self._core, self._caller).search(query=query, top_k=top_k)

    async def _get_procedure(self, procedure_id: str) -> object:
        """Read a procedure. No person has approved one that is marked [unverified]."""
        return await Procedures(self._core, self._caller).get(procedure_id=procedure_id)

    async def _save_procedure(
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
        procedures = Procedures(self._core, self._caller)
        if procedure_id is None and Writer.of(self._caller).agent is None:
            visibility = visibility or "team"  # Only an agent's own key can keep one private.
        fields: dict[str, Any] = {"name": name, "description": description, "content": content}
        fields |= {"reason": reason} | ({"visibility": visibility} if visibility else {})
        if self._idempotency_key is not None:
            request = encode(["procedure__save", procedure_id, expected_version, fields])
            procedures._idempotent = IdempotentWrite(
                CallContext(self._caller, self._idempotency_key), request
            )
        if procedure_id is None:
            saved = await procedures.create(**fields)
        else:
            saved = await procedures.update(
                procedure_id, expected_version=expected_version, **fields
            )
        self._is_repeat = bool(procedures._idempotent and procedures._idempotent.is_repeat)
        return saved

    def _subject(self, whose: Whose) -> JsonObject:
        """Whom the model named, or else the one that the key is bound to."""
        named = {field: subject for field, subject in whose.items() if subject is not None}
        own = self._caller.subject
        return named or ({f"{own['type']}_id": own["id"]} if own else {})

    def _selection(self, whose: Whose) -> JsonObject:
        subject = self._subject(whose)
        return subject | {"memory_type": "agent" if "agent_id" in subject else "user"}


class _BuiltIn(NamedTuple):
    method: Callable[..., Awaitable[object]]
    verb: Verb
    writes: bool = False


_TOOLS = {
    "memory__add": _BuiltIn(BuiltInTools._remember, "memory", writes=True),
    "memory__recall": _BuiltIn(BuiltInTools._recall, "memory"),
    "memory__search": _BuiltIn(BuiltInTools._search_memories, "memory"),
    "procedure__get": _BuiltIn(BuiltInTools._get_procedure, "procedures"),
    "procedure__save": _BuiltIn(BuiltInTools._save_procedure, "procedures", writes=True),
    "procedure__search": _BuiltIn(BuiltInTools._search_procedures, "procedures"),
}

_signature = cache(Signature)


def is_built_in(name: str) -> bool:
    return name in _TOOLS


def _may_have(caller: Caller, name: str) -> bool:
    tool = _TOOLS[name]
    if name == "procedure__save" and caller.is_visitor:
        return False
    return tool.verb in caller.verbs and may_use_tool(caller, name, writes=tool.writes)


@cache
def _describe(name: str, is_person: bool) -> Tool:
    method, _, writes = _TOOLS[name]
    schema = _signature(method).adapter.json_schema()
    properties = {
        field: _plain(each)
        for field, each in schema["properties"].items()
        if not (is_person and field in Whose.__annotations__)
    }
    parameters = _plain(schema) | {"properties": properties}
    return Tool(
        name, name, inspect.getdoc(method) or "", parameters, {"type": "object"}, 1, not writes
    )


def _plain(schema: JsonObject) -> JsonObject:
    """Without titles, and without the choice of null, which small models stumble over."""
    kept = {
        key: value
        for key, value in schema.items()
        if key not in ("title", "anyOf") and value is not None
    }
    first: JsonObject = schema.get("anyOf", [{}])[0]
    return first | kept
