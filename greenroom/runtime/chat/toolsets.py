"""Lists of tools, and the toolsets and agents that store them."""

from typing import Annotated, Literal, NotRequired

from msgspec import Struct
from pydantic import AfterValidator, Field
from typing_extensions import TypedDict

from greenroom.runtime.access.policy import Policy
from greenroom.runtime.documents import JsonObject
from greenroom.runtime.fields import Label, Name, Ordinal, strict

MOST_ENTRIES = 256  # In one list, and again once its toolsets are spelt out.


@strict
class ToolEntry(TypedDict):
    type: Literal["tool"]
    name: Annotated[str, Field(pattern=r"^[A-Za-z0-9_*-]{1,64}$", description="* matches any text")]
    alias: NotRequired[Annotated[str, Field(pattern=r"^[A-Za-z0-9_-]{1,64}$")] | None]
    version: NotRequired[Ordinal | None]


@strict
class ToolsetEntry(TypedDict):
    type: Literal["toolset"]
    name: Name


def is_pattern(entry: ToolEntry) -> bool:
    return "*" in entry["name"]


def _one_tool_if_renamed(entry: ToolEntry) -> ToolEntry:
    if is_pattern(entry) and (entry.get("alias") or entry.get("version")):
        raise ValueError("is a pattern, which can have neither an alias nor a version")
    return entry


NamedTool = Annotated[ToolEntry, AfterValidator(_one_tool_if_renamed)]
Entry = Annotated[NamedTool | ToolsetEntry, Field(discriminator="type")]
Entries = Annotated[list[Entry], Field(max_length=MOST_ENTRIES)]


def is_hidden(entry: Entry, policy: Policy) -> bool:
    """Whether it names outright a tool that does not exist under this policy."""
    if entry["type"] == "toolset" or is_pattern(entry):
        return False
    return not policy.allows("read", "tool", entry["name"])


class Toolset(Struct, frozen=True):
    name: str
    tools: list[JsonObject]
    created_at: int
    updated_at: int


class Agent(Toolset, frozen=True):
    model: str | None = None  # None for the server's own.
    instructions: str | None = None


class AgentFields(TypedDict):
    model: NotRequired[Label | None]
    instructions: NotRequired[str | None]
    tools: NotRequired[Entries]
