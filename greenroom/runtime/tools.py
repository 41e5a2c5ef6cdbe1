"""Tools and the answers to calling them."""

from typing import Any, Literal, NotRequired

from msgspec import Struct
from typing_extensions import TypedDict

from greenroom.runtime.documents import JsonObject, decode
from greenroom.runtime.fields import Identifier, Ordinal, strict


class Tool(Struct, frozen=True):
    name: str
    description: str
    parameters: JsonObject
    output_schema: JsonObject | None
    version: int
    read_only: bool


@strict
class CallRequest(TypedDict):
    name: str
    arguments: NotRequired[JsonObject | None]
    version: NotRequired[Ordinal | None]
    idempotency_key: NotRequired[Identifier | None]
    dry_run: NotRequired[bool]


class ToolCall(Struct, frozen=True, tag_field="object", tag="tool_call"):
    id: str
    name: str
    version: int
    status: Literal["succeeded", "failed"]
    text: str
    error_code: str | None
    fuel_used: int = 0
    runs: int = 0
    cached: bool = False
    idempotent_replay: bool = False
    duration_ms: int = 0

    @property
    def result(self) -> Any:
        """What the module answered, or None if the call failed."""
        return None if self.error_code else decode(self.text)


class TransactionCall(ToolCall, frozen=True, tag="tool_call"):
    """A call of a version with reads or writes, whose `text` also lists the operations."""

    @property
    def result(self) -> Any:
        return None if self.error_code else decode(self.text)["result"]
