"""Functions and their versions, as callers send and see them."""

import base64
import hashlib
from typing import Annotated, Any, Literal, NotRequired

from msgspec import Struct
from msgspec.structs import asdict, astuple, replace
from pydantic import Field, GetPydanticSchema, WithJsonSchema
from pydantic_core import core_schema
from typing_extensions import TypedDict

from greenroom.runtime.access.callers import Caller
from greenroom.runtime.documents import JsonObject, encode_sorted
from greenroom.runtime.errors import GreenroomError, invalid
from greenroom.runtime.fields import Label, Name, strict
from greenroom.runtime.limits import DECLARED_READS, MODULE_BYTES, WRITTEN_DATASTORES, Limits
from greenroom.runtime.schemas import check_schema
from greenroom.runtime.transactions.expressions import Expression

TOOL_PREFIX = "function__"

Wasi = Literal["strict", "frozen"]
ContextField = Literal["subject", "now"]
RunsAs = Literal["caller", "backend"]

# `as` is a keyword, so it cannot be declared in a class body.
_Named = TypedDict("_Named", {"as": Label})


@strict
class RecordRead(_Named):
    kind: Literal["record"]
    datastore: Name
    key: str


@strict
class RecordsRead(_Named):
    kind: Literal["records"]
    datastore: Name
    keys: str


Read = Annotated[RecordRead | RecordsRead, Field(discriminator="kind")]


def _module_bytes(module: Any) -> bytes:
    if isinstance(module, bytes):
        return module
    try:
        return base64.b64decode("".join(module.split()), validate=True)
    except (AttributeError, ValueError):
        raise ValueError("must be a WebAssembly module as base64 text") from None


Module = Annotated[
    bytes,
    GetPydanticSchema(lambda *_: core_schema.no_info_plain_validator_function(_module_bytes)),
    WithJsonSchema({"type": "string", "contentEncoding": "base64"}),
]


def _default(value: object) -> Any:
    return Field(json_schema_extra={"default": value})  # type: ignore[dict-item]


class VersionFields(TypedDict):
    description: Annotated[str, Field(min_length=1)]
    parameters: JsonObject
    output_schema: NotRequired[JsonObject | None]
    module: NotRequired[Module | None]
    module_file_id: NotRequired[str | None]
    fuel_limit: NotRequired[Annotated[int, Field(ge=1)] | None]
    memory_limit_bytes: NotRequired[Annotated[int, Field(ge=1)] | None]
    wasi: NotRequired[Annotated[Wasi, _default("strict")]]
    reads: NotRequired[Annotated[list[Read], Field(max_length=DECLARED_READS), _default([])]]
    writes: NotRequired[Annotated[list[Name], Field(max_length=WRITTEN_DATASTORES), _default([])]]
    context: NotRequired[Annotated[list[ContextField], _default([])]]
    runs_as: NotRequired[Annotated[RunsAs, _default("caller")]]


class Definition(Struct, frozen=True):
    """All that one version of a function says, with the defaults filled in."""

    description: str
    parameters: JsonObject
    output_schema: JsonObject | None
    fuel_limit: int
    memory_limit_bytes: int
    wasi: Wasi
    reads: list[JsonObject]
    writes: list[str]
    context: list[ContextField]
    runs_as: RunsAs
    module_sha256: str

    @property
    def uses_datastores(self) -> bool:
        return bool(self.reads or self.writes)

    @property
    def is_pure(self) -> bool:
        return not (self.uses_datastores or self.context)

    @property
    def datastores(self) -> set[str]:
        return {read["datastore"] for read in self.reads} | set(self.writes)


class Function(Definition, frozen=True):
    """A function at one of its versions."""

    id: str
    name: str
    tool_name: str
    version: int
    live_version: int
    enabled: bool
    created_at: int
    updated_at: int

    @property
    def definition(self) -> Definition:
        return Definition(*astuple(self)[: len(Definition.__struct_fields__)])

    def has_definition(self, definition: Definition) -> bool:
        return encode_sorted(self.definition) == encode_sorted(definition)

    def visible_to(self, caller: Caller) -> bool:
        """An admin also sees what it cannot call, such as a function that is disabled."""
        if caller.role == "admin":
            return caller.policy.allows("read", "tool", self.tool_name)
        return self.offered_to(caller)

    def offered_to(self, caller: Caller) -> bool:
        verbs = ("tooling", "datastores") if self.uses_datastores else ("tooling",)
        return (
            self.enabled
            and all(verb in caller.verbs for verb in verbs)
            and may_use_tool(caller, self.tool_name, writes=bool(self.writes))
        )


def first_version(id: str, name: str, definition: Definition, now: int) -> Function:
    return Function(
        **asdict(definition),
        id=id,
        name=name,
        tool_name=TOOL_PREFIX + name,
        version=1,
        live_version=1,
        enabled=True,
        created_at=now,
        updated_at=now,
    )


def next_version(latest: Function, definition: Definition, now: int, *, activate: bool) -> Function:
    version = latest.version + 1
    return replace(
        latest,
        **asdict(definition),
        version=version,
        live_version=version if activate else latest.live_version,
        updated_at=now,
    )


def may_use_tool(caller: Caller, name: str, *, writes: bool) -> bool:
    allows = caller.policy.allows
    if writes and (caller.role == "reader" or not allows("write", "tool", name)):
        return False
    return allows("read", "tool", name)


class UnchangedFunction(Function, frozen=True):
    """The answer to a new version that differs in nothing from the latest."""


class File(Struct, frozen=True):
    id: str
    filename: str
    size_bytes: int
    sha256: str
    created_at: int


def check_file_size(content: bytes, limits: Limits) -> None:
    if len(content) > limits.file_bytes:
        message = f"The file is larger than {limits.file_bytes} bytes (the limit file_bytes)."
        raise GreenroomError("too_large", message, field="file")


def describe_file(content: bytes, filename: str, id: str, now: int) -> File:
    return File(id, filename, len(content), hashlib.sha256(content).hexdigest(), now)


def define(fields: VersionFields, module: bytes, limits: Limits) -> Definition:
    """Checks everything about a version except that its module compiles."""
    if len(module) > MODULE_BYTES:
        raise invalid("module", f"The module has {len(module)} bytes; the limit is 4 MiB.")
    if fields["parameters"].get("type") != "object":
        raise invalid("parameters", 'parameters must be a JSON Schema with "type": "object".')
    check_schema(fields["parameters"], "parameters")
    if (output_schema := fields.get("output_schema")) is not None:
        check_schema(output_schema, "output_schema")
    reads: list[JsonObject] = [dict(read) for read in fields.get("reads", [])]
    _check_reads(reads)
    writes = fields.get("writes", [])
    if len(set(writes)) < len(writes):
        raise invalid("writes", "writes names a datastore more than once.")
    fuel = fields.get("fuel_limit") or min(limits.fuel, limits.max_fuel)
    if fuel > limits.max_fuel:
        raise invalid("fuel_limit", f"fuel_limit is above {limits.max_fuel} (the limit max_fuel).")
    memory = fields.get("memory_limit_bytes") or min(limits.memory_bytes, limits.max_memory_bytes)
    if memory > limits.max_memory_bytes:
        raise invalid(
            "memory_limit_bytes",
            f"memory_limit_bytes is above {limits.max_memory_bytes} (the limit max_memory_bytes).",
        )
    return Definition(
        description=fields["description"],
        parameters=fields["parameters"],
        output_schema=output_schema,
        fuel_limit=fuel,
        memory_limit_bytes=memory,
        wasi=fields.get("wasi", "strict"),
        reads=reads,
        writes=writes,
        context=list(dict.fromkeys(fields.get("context", []))),
        runs_as=fields.get("runs_as", "caller"),
        module_sha256=hashlib.sha256(module).hexdigest(),
    )


def expression_field(read: JsonObject) -> str:
    return "key" if read["kind"] == "record" else "keys"


def _check_reads(reads: list[JsonObject]) -> None:
    for index, read in enumerate(reads):
        if any(earlier["as"] == read["as"] for earlier in reads[:index]):
            raise invalid(f"reads[{index}].as", f"Two reads are named {read['as']!r}.")
        field = f"reads[{index}].{expression_field(read)}"
        try:
            Expression(read[expression_field(read)])
        except ValueError as error:
            raise invalid(field, f"{field} is not a usable JMESPath expression: {error}") from None
