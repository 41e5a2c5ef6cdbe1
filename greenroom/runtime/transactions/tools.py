"""Tools and the answers to calling them."""

from typing import Annotated, Any, Literal, NotRequired

from msgspec import UNSET, Raw, Struct, UnsetType, defstruct
from msgspec.structs import astuple
from pydantic import AfterValidator, Field
from typing_extensions import TypedDict

from greenroom.runtime.access.callers import FULL_ADMIN, Caller
from greenroom.runtime.documents import (
    JsonObject,
    canonical,
    canonical_as_written,
    decode,
    encode_as_written,
    may_hold_long_number,
    printable,
    raw_members,
)
from greenroom.runtime.errors import GreenroomError, Refusal, forbidden, invalid
from greenroom.runtime.fields import Identifier, Name, Ordinal, PersonId, strict
from greenroom.runtime.ids import new_id
from greenroom.runtime.transactions.functions import TOOL_PREFIX, Function
from greenroom.runtime.transactions.privileged import may_name, may_run


class Arguments(JsonObject):
    """Checked arguments with their canonical JSON. Large ones are checked off the loop."""

    def __init__(self, members: JsonObject) -> None:
        super().__init__(members)
        self.canonical = text = canonical_as_written(encode_as_written(members))
        # A repeat of a call may spell its floats in another way.
        self.rounded = canonical(text) if may_hold_long_number(text) else text


@strict
class CallRequest(TypedDict):
    name: str
    arguments: NotRequired[Annotated[JsonObject, AfterValidator(Arguments)] | None]
    version: NotRequired[Ordinal | None]
    idempotency_key: NotRequired[Identifier | None]
    dry_run: NotRequired[bool]
    debug: NotRequired[
        Annotated[
            bool, Field(description="Adds the run's input, output and logs, for a full admin")
        ]
    ]
    subject: NotRequired[
        Annotated[
            PersonId | None, Field(description="The person for whom a full admin makes a dry run")
        ]
    ]
    toolset: NotRequired[Annotated[Name | None, Field(description="Where `name` is looked up")]]
    listed_only: NotRequired[
        Annotated[bool, Field(description="Refuses an internal function, even to a full admin")]
    ]


def arguments_of(request: CallRequest) -> Arguments:
    arguments = request.get("arguments") or {}
    return arguments if isinstance(arguments, Arguments) else Arguments(arguments)


class Tool(Struct, frozen=True):
    name: str  # As a model sees it: its alias, if it has one.
    tool_name: str
    description: str
    parameters: JsonObject
    output_schema: JsonObject | None
    version: int
    read_only: bool
    uses_datastores: bool = False  # If so, its answer is {"result", "operations"}.
    pinned: bool = False
    show_operations: bool = True  # If not, its answer is {"result"}.
    result_schema: JsonObject | UnsetType = UNSET  # Of what a workflow returns at its end.

    @classmethod
    def of(cls, function: Function, *, pinned: bool = False) -> "Tool":
        return cls(
            name=function.tool_name,
            tool_name=function.tool_name,
            description=function.description,
            parameters=function.parameters,
            output_schema=function.output_schema,
            version=function.version,
            read_only=not function.may_write,
            uses_datastores=function.uses_datastores,
            pinned=pinned,
            show_operations=function.show_operations,
            result_schema=(function.app and function.app.result_schema) or UNSET,
        )

    def request(self, request: CallRequest) -> CallRequest:
        """The same call, by the tool's real name."""
        version = request.get("version") or (self.version if self.pinned else None)
        return {**request, "name": self.tool_name, "version": version, "listed_only": True}


def may_call(caller: Caller, request: CallRequest, version: Function, live: Function) -> bool:
    direct, dry = not request.get("listed_only"), request.get("dry_run", False)
    if person := request.get("subject"):
        # The admin chooses the version, and only that version has to admit the person.
        is_admitted = version.admits(caller.for_person(person))
        return is_admitted and may_name(caller, version, live, direct=direct, dry=dry)
    return may_run(caller, version, live, direct=direct, dry=dry)


def why_not(
    caller: Caller, request: CallRequest, version: Function, live: Function
) -> GreenroomError:
    """For a call that `may_call` refuses. Only a full admin learns that the function exists."""
    name = request["name"]
    if request.get("subject"):
        if "persons" not in version.admitted:
            problem = f"Version {version.version} of {name!r} is closed to persons."
            return invalid("subject", f"{problem} Name no person, or add persons to its callers.")
    elif caller.is_full_admin and not live.admits(caller):
        return closed_to_backend(name, live)
    return not_offered(caller, name, request.get("version"))


def not_offered(caller: Caller, name: str, version: int | None) -> GreenroomError:
    """It says the same whether or not there is such a tool."""
    if not caller.is_anonymous:
        return no_such_tool(name, version)
    problem = f"There is no tool {printable(name)!r} for callers without a token."
    return invalid("name", f"{problem} Sign in, or see GET /tools.")


def no_such_tool(name: str, version: int | None, nearest: str | None = None) -> GreenroomError:
    """Only a full admin may be told the `nearest` name."""
    which = repr(printable(name)) + (f" at version {version}" if version else "")
    cure = f"Did you mean {nearest!r}?" if nearest else "See GET /tools."
    return invalid("name", f"There is no tool {which} that this key may call. {cure}")


def closed_to_backend(name: str, live: Function) -> GreenroomError:
    """For a full admin, who can see the function anyway. Others get `no_such_tool`."""
    if "persons" not in live.admitted:
        cure = "Call it under /apps/{workspace_id} with no key, or add backend to its callers."
        return invalid("name", f"The tool {name!r} is for anonymous callers only. {cure}")
    cure = "Call it with a subject token or through for_person, or add backend to its callers."
    return invalid("name", f"The tool {name!r} is for persons only. {cure}")


def require_may_stand_in(caller: Caller, request: CallRequest) -> None:
    """For a call with a `subject`, which may run any version and show all that it read."""
    FULL_ADMIN.check(caller)
    if not request.get("dry_run"):
        cure = "Add dry_run, or call with a subject token or through for_person."
        raise invalid("subject", f"subject is only for a dry run. {cure}")
    if request.get("toolset") or not request["name"].startswith(TOOL_PREFIX):
        raise invalid("subject", "subject is only for a function that is called by its own name.")


def require_may_pin(caller: Caller, version: int | None) -> None:
    if version is not None and caller.subject:
        raise forbidden("Only a key that is bound to nobody may choose a version.")


class Debug(Struct, frozen=True):
    """The two documents are null if the function did not run."""

    input: JsonObject | None
    output: Any
    logs: str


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
    debug: Debug | UnsetType = UNSET
    approval_id: str | None = None
    refusal: Refusal | UnsetType = UNSET  # With the error code `refused`.

    @staticmethod
    def refused(name: str, version: int, error: GreenroomError) -> "ToolCall":
        """For where other calls may have committed, so that the error cannot be raised."""
        return ToolCall(new_id("call"), name, version, "failed", error.message, error.code)

    @property
    def outcome(self) -> Literal["succeeded", "failed", "refused"]:
        """Like `status`, but it tells a function's own no from a failure."""
        return "refused" if self.refusal else self.status

    @property
    def text_for_model(self) -> str:
        if self.refusal:
            return f"Error (refused): {self.text} (code: {self.refusal.code})"
        return f"Error ({self.error_code}): {self.text}" if self.error_code else self.text

    @property
    def result(self) -> Any:
        """What the module answered, or None if the call failed."""
        return None if self.error_code else decode(self.text)


class TransactionCall(ToolCall, frozen=True, tag="tool_call"):
    """A call whose `text` has the function's answer under `result`."""

    @property
    def result(self) -> Any:
        return None if self.error_code else decode(self.text)["result"]


# Over HTTP `result` is a member. It keeps the name by which generated clients know the type.
SentCall = defstruct("ToolCall", [("result", Any, None)], bases=(ToolCall,), tag="tool_call")


def as_sent(call: ToolCall) -> Struct:
    """For the encoder. The result stays text, since parsing a large one would hold up the loop."""
    result = None if call.error_code else Raw(call.text)
    if result is not None and isinstance(call, TransactionCall):
        result = raw_members(result)["result"]
    return SentCall(*astuple(call), result)
