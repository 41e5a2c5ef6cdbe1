"""A scratch runtime for your own tests of your functions. It is the real one, on a SQLite file."""

import tempfile
from collections.abc import AsyncIterator, Awaitable, Collection, Mapping
from contextlib import asynccontextmanager
from dataclasses import replace
from datetime import timedelta
from functools import partial
from os import PathLike
from typing import Any, TypeVar

import trio

from greenroom.actors.access.tuning import CHEAPEST_HASHER, AccessTuning
from greenroom.actors.effects.mock_services import Handler, MockServices
from greenroom.actors.effects.webhook_tuning import WebhookTuning, trusting_kept_authorities
from greenroom.actors.environment import Environment
from greenroom.actors.handle import Handle
from greenroom.actors.runtime import Opener, Runtime
from greenroom.app import Refuse
from greenroom.manifests import read_manifest
from greenroom.manifests.projects import Project, project_file, read_project
from greenroom.runtime.access.accounts import FirstKeys
from greenroom.runtime.calls.hooks import Received, received
from greenroom.runtime.clock import Clock
from greenroom.runtime.documents import JsonObject, as_text, cleaned, encode
from greenroom.runtime.effects.hooks import sign
from greenroom.runtime.effects.secrets import new_secret_key
from greenroom.runtime.errors import GreenroomError, invalid
from greenroom.runtime.ids import new_id
from greenroom.samples import load_samples
from greenroom.sandbox import KeptLoads, Sandbox
from greenroom.storage.effects.schedules import SQL as SCHEDULES
from greenroom.storage.engine.opening import StorageEnvironment
from greenroom.storage.engine.sqlite import SqliteSettings

__all__ = ["Scratch", "open_scratch", "together"]

T = TypeVar("T")


MOST_ROUNDS = 1000  # Of timers at one instant, before `advance` takes them for endless.
MOST_STEP_ROUNDS = 20_000  # The same for workflows, which take a round for each step or page.

# Each test opens a runtime for the same code. So it is loaded once in a process, and no commit
# waits for the disk.
_sandbox = partial(Sandbox, kept_loads=KeptLoads())
_STORAGE = StorageEnvironment(sqlite=SqliteSettings(synchronous="OFF"))


class _MovableClock(Clock):
    """It runs as the real one does, except between `stop_at` and `resume`."""

    def __init__(self) -> None:
        self._ahead_us = 0
        self._stopped_us: int | None = None

    def now_us(self) -> int:
        return self._stopped_us or super().now_us() + self._ahead_us

    def stop_at(self, at_us: int) -> None:
        self._stopped_us = max(at_us, self.now_us())

    def resume(self) -> None:
        self._ahead_us, self._stopped_us = self.now_us() - super().now_us(), None


class Scratch:
    runtime: Runtime
    admin: Handle
    owner: Handle  # As after logging in, so it can decide approvals.

    def __init__(
        self, runtime: Runtime, admin: Handle, keys: FirstKeys, services: MockServices
    ) -> None:
        self._services = services
        self.runtime, self.admin, self._keys = runtime, admin, keys
        self.owner = Handle(admin._core, replace(admin._caller, by_login=True))

    async def caller(self, role: Any = "member", **rights: Any) -> Handle:
        """Acts as a new key. `rights` are those of `keys.create`: verbs, subject, policy, ..."""
        master = await self.runtime.authenticate(self._keys.master_key)
        key = await master.keys.create(self._keys.workspace_id, "test", role=role, **rights)
        return await self.runtime.authenticate(key.secret)

    async def signed_in(self, person: str, claims: JsonObject | None = None) -> Handle:
        """Acts as a person who comes by the public address with a JWT that has these claims."""
        core, checked = self.admin._core, self.admin.for_person(person)._caller
        app = await core.public_apps.find(checked.workspace_id)
        has_memory = bool(app and app.web.sign_in and app.web.sign_in.memory)
        text = as_text(cleaned({**(claims or {}), "sub": person}, core.limits.json_depth))
        return Handle(core, checked.signed_in(person, text, has_memory=has_memory))

    def service(self, name: str, handler: Handler) -> None:
        """Answers a service's requests with a function, plain or async, from request to response.

        Raising `httpx.ConnectError` stands for no connection, and `httpx.ReadError` for a lost
        answer. An exception that is not httpx's fails the test, in `advance` or at its end.
        """
        self._services.handlers[name] = handler

    async def hook(self, name: str, body: Any, *, event_id: str | None = None) -> Received:
        """Posts a signed event, as JSON unless it is bytes. Raises if the hook fails.

        `event_id` is the `webhook-id`, by default a new one. Stripe's is the `id` in the body.
        """
        core, workspace_id = self.runtime._core, self._keys.workspace_id
        hook, secrets = await core.hooks.require(workspace_id, name)
        assert hook.verify
        raw = body if isinstance(body, bytes) else encode(body)
        headers = sign(hook.verify, secrets[0], event_id or new_id("evt"), raw, core.clock.now_ms())

        async def read_body() -> bytes:
            return raw

        told = received(await core.hooks.receive(workspace_id, name, headers, read_body))
        if not isinstance(told, Received):
            raise GreenroomError("internal_error", f"The hook {name} failed. {told.text}")
        return told

    async def advance(self, seconds: float | timedelta) -> None:
        """Moves time on, and runs each timer, retry and tick of a cron at its own moment."""
        if isinstance(seconds, timedelta):
            seconds = seconds.total_seconds()
        if not 0 <= seconds <= 36_500 * 86_400:
            raise invalid("seconds", "seconds must be from 0 to a hundred years' worth.")
        core = self.runtime._core
        clock, timers = core.clock, core.scheduler
        assert isinstance(clock, _MovableClock)
        clock.stop_at(0)
        end_us, rounds, timer_rounds = clock.now_us() + round(seconds * 1e6), 0, 0
        try:
            await core.approver.end_overdue()  # A workflow may wait for a cancelled request.
            while (at := await self._next_due()) is not None and at * 1000 <= end_us:
                rounds = 0 if at > clock.now_ms() else rounds + 1
                timer_at = await core.database.value(SCHEDULES.earliest())
                has_timers = rounds and timer_at is not None and timer_at <= clock.now_ms()
                timer_rounds = timer_rounds + 1 if has_timers else 0
                _refuse_if_endless(rounds, timer_rounds)
                clock.stop_at(at * 1000)
                await core.approver.end_overdue()
                await timers.fire_some()
            clock.stop_at(end_us)
            await core.approver.end_overdue()
        finally:
            clock.resume()
            self._services.raise_failure()

    async def _next_due(self) -> int | None:
        """Timers and workflows are read in turn, and meanwhile one of them can give rise to the
        other in the background. So it takes two looks that agree."""
        scheduler = self.runtime._core.scheduler
        at = await scheduler.earliest()
        while (again := await scheduler.earliest()) != at:
            at = again
        return at

    async def records(self, datastore: str) -> dict[str, JsonObject]:
        """The data of every shared record, by key."""
        found: dict[str, JsonObject] = {}
        cursor: str | None = ""
        while cursor is not None:
            page = await self.admin.records.list(datastore, limit=200, cursor=cursor)
            found |= {record.key: record.data for record in page.data}
            cursor = page.next_cursor
        return found


@asynccontextmanager
async def open_scratch(
    *manifests: str | PathLike[str],
    records: Mapping[str, Mapping[str, JsonObject]] | None = None,
    **settings: Any,
) -> AsyncIterator[Scratch]:
    """Registers the functions, makes their datastores, and stores `records[datastore][key]`.

    A project is deployed, and its samples go into the datastores that `records` does not name.
    `settings` go to `open_runtime`. No embedding model is loaded unless they name one, and
    webhooks are posted only to the hosts that they name in `webhook_allow`. The variables
    that hold the project's secrets need not be set.
    """
    read = [await trio.to_thread.run_sync(_read, path) for path in manifests]
    projects = [each for each in read if isinstance(each, Project)]
    with tempfile.TemporaryDirectory(prefix="greenroom-") as folder:
        settings.setdefault("embedding_model", "none")
        settings.setdefault("secret_key", new_secret_key())
        # A project may well name its production receiver.
        webhooks = WebhookTuning(only_named_hosts=True, tls=trusting_kept_authorities)
        services = MockServices()
        opener = Opener(
            Environment(
                clock=_MovableClock(),
                sandbox=_sandbox,
                storage=_STORAGE,
                access=AccessTuning(passwords=CHEAPEST_HASHER),
                webhooks=webhooks,
                services=services.answer,
            )
        )
        async with opener.open_runtime(f"sqlite:///{folder}/scratch.db", **settings) as runtime:
            keys, admin = await runtime.init(), await runtime.workspace()
            records = records or {}
            datastores = set(records)
            for fields in (each for each in read if isinstance(each, dict)):
                datastores.update((await admin.functions.create(**fields)).datastores)
            declared = {name for each in projects for name in each.fields.get("datastores", ())}
            for project in (each for each in projects if each.app and datastores):
                declared |= await _datastores_of_app(admin, project)
            for name in sorted(datastores - declared):
                await admin.datastores.create(name)
            for project in projects:
                await _deploy(admin, project, without_samples=records)
            for name in sorted(records):
                for key, data in records[name].items():
                    await admin.records.put(name, key, data)
            try:
                yield Scratch(runtime, admin, keys, services)
            finally:
                services.raise_failure()


def _refuse_if_endless(rounds: int, timer_rounds: int) -> None:
    if timer_rounds > MOST_ROUNDS:
        raise RuntimeError("Timers keep falling due at once. Does one set itself for now?")
    if rounds > MOST_STEP_ROUNDS:
        raise RuntimeError("Workflows keep taking steps. Does an each add to its own records?")


def _read(path: str | PathLike[str]) -> Project | JsonObject:
    return read_project(path, needs_secrets=False) if project_file(path) else read_manifest(path)


async def _datastores_of_app(admin: Handle, project: Project) -> set[str]:
    # An app is refused without the settings of its services and hooks. The rest of the project is
    # left out, since it may need datastores that are still to be made.
    needed = ("app", "services", "hooks")
    fields = {name: value for name, value in project.fields.items() if name in needed}
    with project.placing_refusals():
        plan = await admin.deployments.apply(**fields, plan=True)
    return {change.name for change in plan.changes if change.kind == "datastore"}


async def _deploy(admin: Handle, project: Project, without_samples: Collection[str]) -> None:
    with project.placing_refusals():
        await admin.deployments.apply(**project.fields)
    samples = {name: each for name, each in project.samples.items() if name not in without_samples}
    async for _ in load_samples(admin, replace(project, samples=samples)):
        pass


async def together(*requests: Awaitable[T]) -> list[T | GreenroomError | Refuse]:
    """Makes the requests at once. Their answers come in order, and a refusal as its error."""
    answers: dict[int, T | GreenroomError | Refuse] = {}

    async def make(index: int, request: Awaitable[T]) -> None:
        try:
            answers[index] = await request
        except (GreenroomError, Refuse) as error:
            answers[index] = error

    async with trio.open_nursery() as nursery:
        for index, request in enumerate(requests):
            nursery.start_soon(make, index, request)
    return [answers[index] for index in range(len(requests))]
