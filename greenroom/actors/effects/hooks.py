"""Receiving a post to a hook. Its sender is a stranger until the signature has been checked."""

import logging
from collections.abc import Awaitable, Callable, Iterator, Mapping
from contextlib import contextmanager
from typing import Any

from cachetools import TTLCache

from greenroom.actors.effects.scheduler import runner_of
from greenroom.actors.engine.definitions import DefinitionCache
from greenroom.actors.engine.dispatcher import Dispatcher, until_current
from greenroom.actors.engine.resources import WaveResources
from greenroom.actors.offloader import Offloader
from greenroom.runtime.calls.hooks import HookJob, Repeat, context_of_event
from greenroom.runtime.documents import (
    canonical_as_written,
    cleaned,
    encode,
    encode_as_written,
    parse,
)
from greenroom.runtime.effects.hooks import (
    Hook,
    Signed,
    bad_signature,
    signed_in,
    with_storable_text,
)
from greenroom.runtime.effects.secrets import Place, Secrets
from greenroom.runtime.engine.outcomes import NotYet
from greenroom.runtime.errors import GreenroomError, not_found, overloaded
from greenroom.runtime.fields import NAME
from greenroom.runtime.transactions.tools import ToolCall
from greenroom.runtime.weights import weight_of_json
from greenroom.storage.access.audit import audit_query
from greenroom.storage.effects.hooks import find_hook

log = logging.getLogger("greenroom.hooks")

# Anybody can post, so the log tells of one bad signature for each hook in this time.
QUIET_SECONDS = 10
QUIET_HOOKS = 1000  # One that is pushed out is logged again sooner.


class HookReceiver:
    def __init__(
        self,
        resources: WaveResources,
        definitions: DefinitionCache,
        dispatcher: Dispatcher,
        offloader: Offloader,
        secrets: Secrets,
    ) -> None:
        self._resources = resources
        self._definitions = definitions
        self._dispatcher = dispatcher
        self._offloader = offloader
        self._secrets = secrets
        self._quiet: TTLCache[tuple[str, str], None] = TTLCache(
            QUIET_HOOKS, QUIET_SECONDS, resources.clock.monotonic
        )

    async def require(self, workspace_id: str, name: str) -> tuple[Hook, list[str]]:
        """With its secrets. One that the app does not have is not found."""
        is_possible = workspace_id.isprintable() and NAME.fullmatch(name)
        hook = (
            await find_hook(self._resources.database, workspace_id, name) if is_possible else None
        )
        if hook is None or hook.function is None:
            raise not_found("hook")
        return hook, self._secrets.open(Place(workspace_id, "hook", name), hook.sealed_secrets)

    async def receive(
        self,
        workspace_id: str,
        name: str,
        headers: Mapping[str, str],
        read_body: Callable[[], Awaitable[bytes]],
    ) -> ToolCall | Repeat:
        """The body is read only if the headers could be genuine, and parsed only if they are."""
        hook, secrets = await self.require(workspace_id, name)
        assert hook.verify
        with self._logging_refusal(workspace_id, name):
            signed = signed_in(hook.verify, headers, self._resources.clock.now_ms())
        body = await read_body()

        def opened() -> tuple[bytes, bytes | GreenroomError]:
            if not signed.is_genuine(secrets, body):
                raise bad_signature()
            event = None
            try:
                event = parse(with_storable_text(body), "The body")
                event = cleaned(event, self._resources.limits.json_depth, inside="body")
            except GreenroomError as error:
                return _event_id(signed, event, body), error
            return _event_id(signed, event, body), canonical_as_written(encode_as_written(event))

        with self._logging_refusal(workspace_id, name):
            event_id, event = await self._offloader.run(weight_of_json(body), workspace_id, opened)
        if isinstance(event, GreenroomError):
            await self._note_unreadable(workspace_id, hook, event_id)
            raise event
        return await self._run(workspace_id, hook, event_id, event)

    @contextmanager
    def _logging_refusal(self, workspace_id: str, name: str) -> Iterator[None]:
        """With a wrong secret every genuine event is refused, and only its sender is answered."""
        try:
            yield
        except GreenroomError as error:
            if error.code == "unauthenticated" and (workspace_id, name) not in self._quiet:
                self._quiet[workspace_id, name] = None
                log.warning("The hook %r refused a post. %s", name, error.message)
            raise

    async def _note_unreadable(self, workspace_id: str, hook: Hook, event_id: bytes) -> None:
        """The sender did sign it, and no repeat will fare better, so somebody must look."""
        log.warning("The hook %r could not read a signed event.", hook.name)
        runner = await runner_of(self._resources.database, workspace_id)
        detail = {
            "hook": hook.name,
            "event_fingerprint": runner.fingerprint(event_id),
            "name": hook.function,
            "call_id": None,
        }
        async with self._resources.database.transaction() as transaction:
            await transaction.execute(audit_query(runner, "hook.refused", detail))

    async def _run(
        self, workspace_id: str, hook: Hook, event_id: bytes, event: bytes
    ) -> ToolCall | Repeat:
        function = hook.function
        assert function
        runner = await runner_of(self._resources.database, workspace_id)
        context = context_of_event(runner, hook.name, event_id, self._resources.clock.now_us())

        async def attempt() -> ToolCall | Repeat | NotYet:
            plan = await self._definitions.for_call(workspace_id, function, None)
            app = found.function.app if (found := plan.functions[function]) else None
            if not (app and app.hook and app.hook.name == hook.name):
                if await self._definitions.is_current(workspace_id, plan):
                    raise overloaded("A deploy has just changed this hook.")
                plan.is_outdated = True
                return NotYet.OUTDATED
            job = HookJob(
                context, plan, hook.name, b"{%s:%s}" % (encode(app.hook.parameter), event)
            )
            return await self._dispatcher.submit(job, function)

        answer = await until_current(attempt)
        if isinstance(answer, ToolCall) and answer.error_code and not answer.approval_id:
            message = "The hook %r did not take an event, in the call %s: %s."
            log.warning(message, hook.name, answer.id, answer.error_code)
        return answer


def _event_id(signed: Signed, event: Any, body: bytes) -> bytes:
    """An event that has no id is told from others by its whole body."""
    own = signed.event_id or (event.get("id") if isinstance(event, dict) else None)
    return own.encode(errors="surrogateescape") if own and isinstance(own, str) else body
