"""The rules of a built-in tool: who may have it, how a model sees it, and whom it is about.

A built-in tool is defined by a method. The method's docstring is the description that a model
reads, and its signature gives both the tool's JSON Schema and the check of a call's arguments.
"""

import inspect
from collections.abc import Awaitable, Callable
from dataclasses import dataclass
from functools import cache, cached_property
from typing import Annotated, NotRequired

from pydantic import Field
from typing_extensions import TypedDict

from greenroom.runtime.access.callers import Caller, Verb
from greenroom.runtime.documents import JsonObject
from greenroom.runtime.errors import ErrorCode, invalid
from greenroom.runtime.fields import Identifier
from greenroom.runtime.limits import Limits
from greenroom.runtime.signatures import Signature
from greenroom.runtime.transactions.functions import may_use_tool
from greenroom.runtime.transactions.tools import Tool

VERSION = 1  # Of every built-in tool.

# The errors that a model can mend by calling differently, and the `error_code` that it is given
# for each. Any other error is raised, for the model's caller to handle.
FAILURE_CODES: dict[ErrorCode, str] = {
    "validation_error": "invalid_arguments",
    "too_large": "invalid_arguments",
    "not_found": "invalid_arguments",
    "retired": "invalid_arguments",
    "forbidden": "denied_by_policy",
    "version_conflict": "conflict",
}


class SubjectArguments(TypedDict):
    user_id: NotRequired[Annotated[Identifier | None, Field(description="The user it is about.")]]
    agent_id: NotRequired[Annotated[Identifier | None, Field(description="Or the agent.")]]


@dataclass(frozen=True)
class BuiltIn:
    name: str
    method: Callable[..., Awaitable[object]]
    verb: Verb
    writes: bool = False
    for_visitors: bool = True

    @cached_property
    def signature(self) -> Signature:
        return Signature(self.method)

    def is_allowed(self, caller: Caller) -> bool:
        if caller.is_visitor and not self.for_visitors:
            return False
        is_granted = self.verb in caller.verbs or self._is_named_for(caller)
        return is_granted and may_use_tool(caller, self.name, writes=self.writes)

    def _is_named_for(self, caller: Caller) -> bool:
        """The verb `call` gives the tool, without its routes, if a rule allows it by name."""
        return "call" in caller.verbs and any(
            (rule["effect"], rule["resource"], rule["pattern"]) == ("allow", "tool", self.name)
            for rule in caller.policy.rules
        )

    def shown_to(self, caller: Caller) -> Tool:
        return _describe(self, is_person=caller.person is not None)

    def check_arguments(self, arguments: JsonObject, caller: Caller, limits: Limits) -> JsonObject:
        if caller.person is not None and arguments.keys() & SubjectArguments.__annotations__:
            raise invalid(None, "This tool is fixed to the current user. Name nobody.")
        return self.signature.validate(arguments, limits)


def subject_of(caller: Caller, arguments: SubjectArguments) -> JsonObject:
    """Whom the model named, or else the one that the key is bound to, or else nobody."""
    if named := {field: id for field, id in arguments.items() if id is not None}:
        return named
    if caller.subject:
        return {f"{caller.subject['type']}_id": caller.subject["id"]}
    return {}


def memory_selection(subject: JsonObject) -> JsonObject:
    """The arguments that read this subject's memories. With nobody named, they read all users'."""
    return subject | {"memory_type": "agent" if "agent_id" in subject else "user"}


@cache
def _describe(built_in: BuiltIn, *, is_person: bool) -> Tool:
    schema = built_in.signature.adapter.json_schema()
    properties = {
        field: _simplified(each)
        for field, each in schema["properties"].items()
        if not (is_person and field in SubjectArguments.__annotations__)
    }
    return Tool(
        name=built_in.name,
        tool_name=built_in.name,
        description=inspect.getdoc(built_in.method) or "",
        parameters=_simplified(schema) | {"properties": properties},
        output_schema={"type": "object"},
        version=VERSION,
        read_only=not built_in.writes,
    )


def _simplified(schema: JsonObject) -> JsonObject:
    """Without titles, and without the choice of null, which small models stumble over."""
    kept = {
        key: value
        for key, value in schema.items()
        if key not in ("title", "anyOf") and value is not None
    }
    first: JsonObject = schema.get("anyOf", [{}])[0]
    return first | kept
