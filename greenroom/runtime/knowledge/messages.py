"""Messages as a client's history has them, and as they are kept: a role and a text."""

from typing import Annotated, Literal, NotRequired

from pydantic import AfterValidator, Discriminator, Tag
from typing_extensions import TypedDict

from greenroom.runtime.errors import invalid
from greenroom.runtime.fields import Label, Timestamp, open_ended, strict
from greenroom.runtime.providers.memory import REASONING_PARTS, TEXT_PARTS, MessageExtras, texts_in

Role = Literal["user", "assistant", "system", "tool"]


class Message(TypedDict):
    role: Role
    content: str
    name: NotRequired[str | None]
    timestamp: NotRequired[int | None]


@open_ended
class ContentPart(TypedDict):
    type: str
    text: NotRequired[str | None]


def _spelt_right(part: ContentPart) -> ContentPart:
    """Any kind of part may come, but a slip must not lose a text in silence."""
    if part["type"] in TEXT_PARTS and part.get("text") is None:
        raise ValueError("needs the field text")
    if part.get("text") and part["type"] not in (*TEXT_PARTS, *REASONING_PARTS):
        raise ValueError('has a text, so its type must be "text"')
    return part


Content = Annotated[
    Annotated[str, Tag("whole")]
    | Annotated[list[Annotated[ContentPart, AfterValidator(_spelt_right)]], Tag("in parts")],
    Discriminator(lambda content: "in parts" if isinstance(content, list) else "whole"),
]


@strict
class HistoryMessage(MessageExtras):
    role: Literal[Role, "developer", "function"]
    content: NotRequired[Content | None]
    name: NotRequired[Label | None]
    timestamp: NotRequired[Timestamp | None]


def plain_messages(history: list[HistoryMessage]) -> list[Message]:
    """One without text stays, empty, so that a `message_index` counts as the client does."""
    return [_plain(given, f"messages[{index}].content") for index, given in enumerate(history)]


def _plain(given: HistoryMessage, field: str) -> Message:
    role, content = given["role"], given.get("content")
    if content is None and role == "user":
        raise invalid(field, f"{field} is required in a user's message.")
    message: Message = {
        "role": "system" if role == "developer" else "tool" if role == "function" else role,
        "content": "\n".join(texts_in(content)),
    }
    if "name" in given:
        message["name"] = given["name"]
    if "timestamp" in given:
        message["timestamp"] = given["timestamp"]
    return message
