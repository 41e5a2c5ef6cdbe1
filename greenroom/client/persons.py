"""Acting for a person, with a subject token that is made on first use and renewed unasked."""

from typing import Any

import httpx

from greenroom.client.api import Subjects
from greenroom.client.session import Allowance, Failure, Request, Session
from greenroom.runtime.errors import GreenroomError, forbidden, invalid


class PersonSession(Session):
    def __init__(self, parent: Session, subject: str) -> None:
        super().__init__(parent.driver, parent.settings, parent.tokens)
        self._subject = subject

    async def aclose(self) -> None:
        """The connections are the parent's to close."""

    async def attempt(self, request: Request, allowed: Allowance) -> httpx.Response:
        if token := self.tokens.get(self._subject):
            try:
                return await self.attempt_as(token, request, allowed)
            except GreenroomError as error:
                # A turn that outlasts its token is refused midway, and may have written.
                if error.code != "unauthenticated" or getattr(error, "is_final", False):
                    raise
        return await self.attempt_as(await self._new_token(allowed), request, allowed)

    async def _new_token(self, allowed: Allowance) -> str:
        """It is part of an attempt, so it shares the retries and the deadline of the request."""
        endpoint: Any = vars(Subjects)["create_token"].action
        fields = {"subject": self._subject, "expires_in": self.tokens.LIFETIME_SECONDS}
        try:
            response = await super().attempt(endpoint.request(fields), allowed)
        except Failure as failure:
            raise Failure(failure.error, may_have_written=False) from None
        token: str = endpoint.result(response, fields).token
        self.tokens.keep(self._subject, token)
        return token


def for_person(session: Session, subject: str) -> Session:
    if isinstance(session, PersonSession):
        raise forbidden("This needs a key that is bound to no agent or user.")
    if not (isinstance(subject, str) and subject):
        raise invalid("subject", "subject must be text, and not empty.")
    return PersonSession(session, subject)
