"""What a write does to a subject's memories, decided without waiting."""

from collections.abc import Collection, Sequence
from typing import Literal, NamedTuple

from msgspec import Struct
from msgspec.structs import replace

from greenroom.runtime.errors import invalid
from greenroom.runtime.ids import dated_id, earliest_id
from greenroom.runtime.knowledge.extraction import Extracted
from greenroom.runtime.knowledge.memories import Origin, StoredMemory, Writer
from greenroom.runtime.knowledge.screening import screen
from greenroom.runtime.knowledge.tasks import Work
from greenroom.runtime.knowledge.trust import match_key, strip_markers

SOURCE_CHARS = 4000  # Of a message that a model drew on. Each of its facts keeps a copy.

MATCHES_WITHHELD = "The same text is withheld or was rejected."
WITHHELD_BY_SETTING = "This workspace withholds everything until it is reviewed."


class Wording(NamedTuple):
    content: str
    match_key: str
    reason: str | None

    @classmethod
    def of(cls, text: str) -> "Wording":
        """Screens the text, so it belongs on a thread."""
        content = strip_markers(text)
        return cls(content, match_key(content), screen(content))

    def require_text(self) -> None:
        if not self.content.strip():
            raise invalid("content", "content must not be empty. To remove a memory, delete it.")


class Draft(NamedTuple):
    memory: StoredMemory
    replaces: str | None


class Change(NamedTuple):
    event: (
        Literal[
            "memory.created",
            "memory.updated",
            "memory.approved",
            "memory.unapproved",
            "memory.rejected",
            "memory.restored",
        ]
        | None
    )  # None if a fact was only said again, which moves its date.
    memory: StoredMemory
    superseded: StoredMemory | None = None


def reason_to_withhold(
    flagged_because: str | None, matches_withheld: bool, withholds_everything: bool
) -> str | None:
    """For a memory or a procedure's version. The most particular ground is the one given."""
    if flagged_because:
        return flagged_because
    if matches_withheld:
        return MATCHES_WITHHELD
    return WITHHELD_BY_SETTING if withholds_everything else None


class Withholding(Struct, frozen=True):
    """A workspace's grounds, other than screening, for withholding a text."""

    everything: bool
    match_keys: Collection[str]

    def applied_to(self, memory: StoredMemory) -> StoredMemory:
        matches = memory.match_key in self.match_keys
        reason = reason_to_withhold(memory.reason, matches, self.everything)
        return replace(memory, reason=reason, availability="withheld" if reason else "served")


class Standing(Struct, frozen=True):
    """What is stored already."""

    withholding: Withholding
    # Those that the drafts repeat or would replace, if they are served and in the task's scope.
    memories: Sequence[StoredMemory]


class Learnt(NamedTuple):
    changes: list[Change]
    memory_ids: list[str]  # With those that held a fact already.


def draft(work: Work, facts: Sequence[Extracted]) -> list[Draft]:
    """Each fact as a new memory. It screens them, so it belongs on a thread."""
    drafts = []
    for fact in facts:
        wording, message = Wording.of(fact.content), work.messages[fact.message_index]
        if not wording.content.strip():
            continue
        memory_id, now = dated_id("mem")
        is_whole = wording.content == strip_markers(message["content"])
        memory = StoredMemory(
            workspace_id=work.workspace_id,
            id=memory_id,
            memory_type=work.memory_type,
            subject_id=work.subject_id,
            author_agent=work.writer.agent,
            session_id=work.session_id,
            category=fact.category,
            confidence=fact.confidence,
            availability="withheld",
            created_at=now,
            updated_at=now,
            writer=work.writer,
            origin=Origin(
                task_id=work.task_id,
                message_index=fact.message_index,
                message=None if is_whole else message["content"][:SOURCE_CHARS],
                speaker=message.get("name"),
                said_at=message.get("timestamp"),
                is_turn=work.method == "verbatim",
            ),
            **wording._asdict(),
        )
        drafts.append(Draft(memory, fact.replaces))
    return drafts


def learn(drafts: Sequence[Draft], standing: Standing) -> Learnt:
    known = {memory.match_key: memory for memory in standing.memories}
    replaceable = {memory.id: memory for memory in standing.memories}
    changes: dict[str, Change] = {}
    memory_ids = []
    for drafted, replaces in drafts:
        if not drafted.origin.is_turn and (same := known.get(drafted.match_key)):
            memory = _restated(same, drafted.dated_at) if drafted.dated_at > same.dated_at else same
            if memory is not same:
                change = changes.get(memory.id, Change(None, memory))
                changes[memory.id] = change._replace(memory=memory)
                if memory.id in replaceable:
                    replaceable[memory.id] = memory
        else:
            memory = standing.withholding.applied_to(drafted)
            before = replaceable.get(replaces or "")
            if before and not _is_earlier(drafted, before):
                del replaceable[before.id]
                known = {key: other for key, other in known.items() if other.id != before.id}
                memory = replace(
                    memory, id=before.id, version=before.version + 1, created_at=before.created_at
                )
                changes[memory.id] = Change("memory.updated", memory, before)
            else:
                changes[memory.id] = Change("memory.created", memory)
        if memory.is_served:
            known[memory.match_key] = memory
        memory_ids.append(memory.id)
    return Learnt(list(changes.values()), list(dict.fromkeys(memory_ids)))


def _is_earlier(drafted: StoredMemory, stored: StoredMemory) -> bool:
    """Tasks run in order, so only a correction can overtake a message without a time."""
    origin, corrected_at = drafted.origin, stored.corrected_at or 0
    if origin.said_at is None:
        return origin.task_id < earliest_id("task", corrected_at)
    return origin.said_at < max(stored.dated_at, corrected_at)


def _restated(memory: StoredMemory, at: int) -> StoredMemory:
    """A turn is the record of one moment, and keeps its date."""
    if memory.origin.is_turn:
        return memory
    return replace(memory, origin=replace(memory.origin, restated_at=at))


def reworded(before: StoredMemory, wording: Wording, writer: Writer, now: int) -> StoredMemory:
    """The next version, which nobody has approved."""
    before = _restated(before, now)
    return replace(
        before,
        version=before.version + 1,
        confidence=1.0,
        verification="unverified",
        updated_at=now,
        writer=writer,
        origin=replace(before.origin, message=before.origin.message or before.content),
        **wording._asdict(),
    )
