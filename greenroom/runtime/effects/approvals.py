"""Requests for a person's approval, as they are stored.

A request is pending until a commit ends it. That commit also tells everyone: it emits the event,
and puts the final answer under each idempotency key that got the request. Only a cancellation
comes in two parts. The change that causes it sets the status, and a commit of its own follows.
A pending request outlives the version that made it, if the next live version can run its call.

A timer whose run has asked stays stored as `waiting`, and the commit that ends the request removes
it. Only the timer names the person who caused it, so their erasure leaves the request alone.

No datastore's lock or revision covers a request, since the limits span datastores, and since a
revocation ends requests wherever they are. They have one lock in each workspace instead, and what
a wave read of them is checked at every commit.
"""

from dataclasses import replace
from typing import Literal

from msgspec import Struct

from greenroom.runtime.access.callers import Caller, Reads, Role, Subject, Verb
from greenroom.runtime.access.policy import Policy, Rule
from greenroom.runtime.documents import canonical, encode
from greenroom.runtime.effects.schedules import ScheduleKey
from greenroom.runtime.errors import GreenroomError, not_found
from greenroom.runtime.keys import Key, Note

Status = Literal["pending", "approved", "rejected", "expired", "cancelled"]


class ApprovalKey(Key, frozen=True):
    """What a wave can ask about requests.

    request   by its id, a `StoredApproval`
    pending   by a call's fingerprint, the first id above `after` of a pending request that has it
    count     how many are pending for a person or address and their timers; with no name, in all
    member    by a member's e-mail address, the `stamp` of their seat
    """

    kind: Literal["request", "pending", "count", "member"]
    name: str
    after: str = ""


class NewRequestKey(Note, frozen=True):
    """Its value is the first request that this wave has made for calls with this fingerprint."""

    fingerprint: str


class Asker(Struct, frozen=True):
    """The first caller's rights. They are kept, since a token may expire while its call waits."""

    key_id: str | None
    role: Role
    verbs: tuple[Verb, ...]
    subject: Subject | None
    reads: Reads
    policy: list[Rule]
    claims: str | None = None
    is_public: bool = False
    address: str | None = None  # Set if the caller was anonymous.
    member: str | None = None  # Set if the caller was logged in.

    @staticmethod
    def of(caller: Caller) -> "Asker":
        assert caller.role != "master" and caller.role != "anonymous"
        rules = [*caller.policy.rules]
        return Asker(
            caller.key_id,
            caller.role,
            caller.verbs,
            caller.subject,
            caller.reads,
            rules,
            caller.claims,
            caller.is_public,
            caller.address,
            caller.member,
        )

    def beside(self, owner: Caller) -> Caller:
        """As a caller in the owner's workspace, with nothing of the owner's rights."""
        place = Caller(owner.account_id, self.role, owner.workspace_id, owner.fingerprint_key)
        return replace(
            place,
            key_id=self.key_id,
            verbs=self.verbs,
            subject=self.subject,
            reads=self.reads,
            policy=Policy(self.policy),
            claims=self.claims,
            is_public=self.is_public,
            address=self.address,
            member=self.member,
        )

    def shows_to(self, caller: Caller, person: str | None) -> bool:
        """Whether the caller may read what this asker, who was that person, has begun. What an
        anonymous caller begins has a secret id, and knowing that is the right to read it."""
        if self.address or caller.is_anonymous:
            return self.address is not None
        return (caller.key_id, caller.person) == (self.key_id, person)


class AskingTimer(Struct, frozen=True):
    id: str
    place: ScheduleKey | None  # None for a cron's tick, of which only the request remains.
    had_person: bool  # Whether a person caused it, even one who has been erased.


class StoredApproval(Struct, frozen=True, kw_only=True):
    """`arguments`, `shown`, `operations` and `answer` are JSON."""

    id: str
    revision: int = 1  # Raised by every change.
    status: Status = "pending"
    function: str
    function_id: str
    version: int  # The one that asked. Approving runs the live one.
    datastore: str  # Where its events go, even if the live version does not write it.
    call_id: str
    asker: Asker
    person: str | None
    fingerprint: str  # Under the version that asked. Its row has the one under the live version.
    arguments: str
    shown: str
    shown_before: str | None = None  # While it is pending: what `shown` was before it last changed.
    by: str | None = None  # The group that may decide it, besides the owner and admins.
    operations: str
    created_at: int
    expires_at: int
    ended_at: int | None = None
    reason: str | None = None  # The owner's or, while it is pending, why its last run failed.
    decided_by: str | None = None  # The address of the owner or member.
    answer: str | None = None  # The committed one.
    did_nothing: bool = False  # Its approved run had nothing left to write or to ask for.
    seed: str | None = None  # Of the call's randomness, which its approved run draws on again.
    timer: AskingTimer | None = None
    workflow_id: str | None = None  # Of the workflow whose step has asked.
    is_unlinked: bool = False  # See `Cause.is_unlinked`.

    def is_overdue(self, now: int) -> bool:
        """Whether it has expired or been cancelled, and no commit has ended it yet."""
        return self.ended_at is None and (self.status != "pending" or self.expires_at <= now)

    def visible_to(self, caller: Caller) -> bool:
        if (groups := caller.decides_only_for) is not None:
            return self.by in groups
        return self.asker.shows_to(caller, self.person) or caller.is_full_admin


class Binding(Struct, frozen=True):
    """What an idempotency key holds in place of an answer, until its request has ended."""

    approval_id: str
    call_id: str
    function: str
    version: int

    @staticmethod
    def to(request: StoredApproval) -> "Binding":
        return Binding(request.id, request.call_id, request.function, request.version)


def call_fingerprint(caller: Caller, function_id: str, version: int, arguments: bytes) -> str:
    """The same for equal calls. `arguments` is JSON, whose floats may be spelt in any way."""
    who = encode([caller.key_id, caller.whose, function_id, version])
    return caller.fingerprint(who + canonical(arguments))


def timer_fingerprint(schedule_id: str) -> str:
    """It equals that of no other call, and finds the request of a timer or workflow."""
    return f"timer {schedule_id}"


def no_such_approval() -> GreenroomError:
    return not_found("request for approval")


def require_as_shown(request: StoredApproval | None, revision: int, now: int) -> StoredApproval:
    """A decision is about one revision of a pending request."""
    if request is None:
        raise no_such_approval()
    if request.status != "pending":
        happened = "has expired" if request.status == "expired" else f"was {request.status}"
    elif request.expires_at <= now:
        happened = "has expired"
    elif request.revision != revision:
        happened = "has changed"
    else:
        return request
    message = f"This request {happened} since it was shown, so nothing was done now."
    raise GreenroomError("version_conflict", message, field="revision")


def not_carried_out(request: StoredApproval) -> GreenroomError:
    """For an approval whose run has left the request pending, under a new revision."""
    cause = "no longer gives what was shown."
    if request.reason:
        code, _, text = request.reason.partition(": ")
        cause = (
            f"is refused by its function: {text}"
            if code == "refused"
            else f"failed: {request.reason}"
        )
    message = f"On today's data the call {cause} The request still waits; look at it again."
    return GreenroomError("version_conflict", f"Nothing was written. {message}", field="revision")
