"""The two ways in which work can be refused."""

import re
from dataclasses import dataclass
from typing import Literal

ErrorCode = Literal[
    "malformed_json",
    "unauthenticated",
    "forbidden",
    "denied_by_policy",
    "csrf_failed",
    "not_found",
    "method_not_allowed",
    "already_exists",
    "in_use",
    "conflict",
    "version_conflict",
    "retired",
    "idempotency_conflict",
    "gone",
    "precondition_failed",
    "too_large",
    "validation_error",
    "query_too_broad",
    "rate_limited",
    "quota_exceeded",
    "upstream_failed",
    "overloaded",
    "unavailable",
    "outcome_unknown",
    "internal_error",
]

FailureCode = Literal[
    "refused",
    "invalid_arguments",
    "trapped",
    "out_of_fuel",
    "out_of_memory",
    "timeout",
    "invalid_output",
    "executor_failed",
    "denied_by_policy",
    "conflict",
    "query_too_broad",
    "approval_required",
    "approval_cancelled",
    "quota_exceeded",
]


class GreenroomError(Exception):
    """A request that was not carried out. Branch on `code`, and expect new codes."""

    def __init__(
        self,
        code: ErrorCode,
        message: str,
        *,
        field: str | None = None,
        retry_after: int | None = None,
    ) -> None:
        super().__init__(code, message)
        self.code = code
        self.message = message
        self.field = field
        self.retry_after = retry_after

    def __str__(self) -> str:
        return self.message

    def on(self, field: str | None) -> "GreenroomError":
        """A fresh copy that blames `field`."""
        return GreenroomError(self.code, self.message, field=field, retry_after=self.retry_after)


class CallFailed(Exception):
    """A call that ran its course and failed. It becomes the answer's `error_code` and `text`.

    It is told in three ways, for three readers:

    details  for a full admin and the journal. It may quote anything that the function read or made.
    text     for any caller. It may quote the caller's own arguments, and no stored value.
    reason   for the audit. It holds only fixed words, limits and names from definitions.
    """

    def __init__(
        self,
        code: FailureCode,
        text: str,
        reason: str | None = None,
        *,
        details: str | None = None,
        refusal: "Refusal | None" = None,
    ) -> None:
        super().__init__(code, text)
        self.code = code
        self.text = text
        self.reason = reason or code.replace("_", " ")
        self.details = details or text
        self.refusal = refusal

    def fresh(self) -> "CallFailed":
        """A copy without a traceback, which would keep the run's input alive."""
        return CallFailed(
            self.code, self.text, self.reason, details=self.details, refusal=self.refusal
        )


@dataclass(frozen=True)
class Refusal:
    """A function's own no, such as "sold out". Its author has worded it for the caller."""

    code: str
    message: str

    @property
    def summary(self) -> str:
        return f"refused ({self.code}): {self.message}"

    def as_failure(self) -> CallFailed:
        if not re.fullmatch(r"[\w.:-]{1,64}", self.code) or "\0" in self.message:
            text = "refused with a code that is no word, or a message with a NUL character"
            return CallFailed("executor_failed", f"The function {text}.", f"it {text}")
        return CallFailed("refused", self.message, "the function refused", refusal=self)


class Problem(str):
    """What is wrong, as a failure's `details` say it. `public` is fit for its `text`, and `rule`
    for its `reason`."""

    rule: str
    public: str

    def __new__(cls, text: str, rule: str | None = None, *, public: str | None = None) -> "Problem":
        """Where `rule` or `public` is left out, the text itself is fit to be that."""
        problem = super().__new__(cls, text)
        problem.rule = rule or text.removesuffix(".")
        problem.public = public or text
        return problem

    def in_value(self, what: str) -> "Problem":
        """For a schema's violation by a value that a function made, perhaps from stored ones."""
        rule = f"{what}: {self.rule}"
        return Problem(f"{what}: {self}.", rule, public=f"{rule}.")


def invalid(field: str | None, message: str) -> GreenroomError:
    return GreenroomError("validation_error", message, field=field)


def not_found(what: str) -> GreenroomError:
    """One wording for the absent and the hidden, so that neither can be told from the other."""
    return GreenroomError("not_found", f"There is no such {what}.")


def forbidden(message: str) -> GreenroomError:
    return GreenroomError("forbidden", message)


def idempotency_conflict(
    problem: str = "was used for a different request. Use a new one.",
) -> GreenroomError:
    message = f"This idempotency key {problem}"
    return GreenroomError("idempotency_conflict", message, field="idempotency_key")


def overloaded(cause: str) -> GreenroomError:
    return GreenroomError("overloaded", f"{cause} Nothing was written; try again.", retry_after=1)


def unavailable(cause: str) -> GreenroomError:
    return GreenroomError("unavailable", f"{cause} Nothing was written; try again.", retry_after=1)


def outcome_unknown(cause: str) -> GreenroomError:
    return GreenroomError(
        "outcome_unknown",
        f"{cause} The request may have been applied. Repeat it with the same idempotency key, "
        "or read the data back first.",
    )
