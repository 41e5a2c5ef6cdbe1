"""All the streams of one process: admitting them, pacing their rounds, and ending them.

A commit in this process asks for a round at once. For other processes' commits, and for deploys,
there is one poll of all watched workspaces in one statement, and none while nobody watches.

When the process is full, the visitor who watches the most calls gives up streams to a newcomer who
would have fewer. So a few addresses cannot keep everybody else out.
"""

import logging
from collections import Counter
from collections.abc import AsyncIterator, Hashable, Sequence
from contextlib import asynccontextmanager, nullcontext
from functools import partial

import trio

from greenroom.actors.access.credentials import Credentials
from greenroom.actors.engine.definitions import DefinitionCache
from greenroom.actors.engine.programs import ProgramCache
from greenroom.actors.engine.resources import WaveResources
from greenroom.actors.live.audience import Audience, Outdated
from greenroom.actors.live.streams import Stream, WatchedCall
from greenroom.actors.supervisor import Supervisor
from greenroom.runtime.access.callers import Caller
from greenroom.runtime.engine.commit import Commit
from greenroom.runtime.errors import GreenroomError, invalid, overloaded, unavailable
from greenroom.runtime.keys import RevisionKey
from greenroom.runtime.live.watching import refusal_to_watch
from greenroom.storage.live.changes import FOLLOWED_MS, follow, read_marks

log = logging.getLogger("greenroom.live")

POLL_SECONDS = 0.2
CONFIRM_SECONDS = 0.5  # Between checks that the streams' credentials still stand.
# After a round, callers get the process for three times as long as it took. Its messages count
# towards that. The longest pause still lets a change reach its watchers within a second.
SHORTEST_PAUSE, LONGEST_PAUSE, MESSAGE_SECONDS = 0.03, 0.35, 0.00015
FAILING_SECONDS = 5  # If no round succeeds for so long, streams end, so that pages can say so.


class Watchers:
    def __init__(
        self,
        resources: WaveResources,
        definitions: DefinitionCache,
        programs: ProgramCache,
        credentials: Credentials,
        supervisor: Supervisor,
    ) -> None:
        self._resources, self._database = resources, resources.database
        self._definitions = definitions
        self._programs = programs
        self._credentials = credentials
        self._supervisor = supervisor
        self._audiences: dict[tuple[str, bool], Audience] = {}  # By workspace, and slowness.
        self._streams: dict[Stream, None] = {}
        # By visitor, which is a workspace with a person or an address. Backends never give way.
        self._streams_of: dict[Hashable, list[Stream]] = {}
        self._calls_of: Counter[Hashable] = Counter()  # By visitor, and for backends by workspace.
        self._calls = 0
        self._is_needed = trio.Event()
        self._is_open = True
        # Rounds have two connections. Slow ones take turns, so that one is left for the quick.
        self._slow_turn = trio.Lock()

    @asynccontextmanager
    async def open(
        self, caller: Caller, calls: Sequence[WatchedCall], whose: Hashable | None
    ) -> AsyncIterator[Stream]:
        """`whose` is the person or the address whose streams are limited, if any."""
        visitor = None if whose is None else (caller.workspace_id, whose)
        if len(calls) > (most := self._resources.limits.watched_calls):
            raise invalid("calls", f"A stream may have {most} calls (the limit watched_calls).")
        names = [call.function for call in calls]
        for name in dict.fromkeys(names):
            await self._require_watchable(caller, name, f"calls[{names.index(name)}].name")
        self._make_room(len(calls), caller.workspace_id, visitor)
        stream = Stream(caller, calls, self._credentials.confirm)
        self._streams[stream] = None
        self._calls += len(calls)
        self._calls_of[visitor or caller.workspace_id] += len(calls)
        if visitor:
            self._streams_of.setdefault(visitor, []).append(stream)
        self._audience(caller.workspace_id, is_slow=False).add(stream)
        self._is_needed.set()
        try:
            yield stream
        finally:
            if stream in self._streams:  # Or it has given way to a newcomer.
                self._remove(stream, visitor)

    def committed(self, workspace_id: str, commit: Commit) -> None:
        for is_slow in (False, True) if self._audiences else ():
            audience = self._audiences.get((workspace_id, is_slow))
            if audience and any(RevisionKey(name) in audience.marks for name in commit.written):
                audience.news.set()

    def close(self) -> None:
        """Streams end now, so that they do not hold up a stop."""
        self._is_open = False
        for stream in self._streams:
            stream.end(_stopping())

    async def run(self) -> None:
        while True:
            await self._is_needed.wait()
            await trio.sleep(POLL_SECONDS)
            if not self._streams:
                self._is_needed = trio.Event()
                continue
            await self._poll()

    async def confirm_credentials(self) -> None:
        while True:
            await self._is_needed.wait()
            await trio.sleep(CONFIRM_SECONDS)
            for place, stream in enumerate([*self._streams]):
                await stream.confirm()
                if place % 256 == 255:
                    await trio.lowlevel.checkpoint()

    async def _poll(self) -> None:
        seen = [
            (audience, mark, value)
            for audience in self._audiences.values()
            for mark, value in audience.marks.items()
        ]
        try:
            values = await read_marks(self._database, [(a.workspace_id, m) for a, m, _ in seen])
        except GreenroomError:  # A round meets the same error, and ends the streams in time.
            values = [""] * len(seen)
        for (audience, mark, _), value in zip(seen, values, strict=True):
            if audience.marks.get(mark) != value:
                audience.news.set()

    async def _require_watchable(self, caller: Caller, name: str, field: str) -> None:
        """It never refuses on stale grounds."""
        while True:
            plan = await self._definitions.for_call(caller.workspace_id, name, None)
            if (refusal := refusal_to_watch(caller, plan, name)) is None:
                await self._programs.load(caller.workspace_id, plan.modules)  # So no round waits.
                return
            if await self._definitions.is_current(caller.workspace_id, plan):
                raise refusal.on(field)
            plan.is_outdated = True

    def _make_room(self, calls: int, workspace_id: str, visitor: Hashable | None) -> None:
        limits, own_streams = self._resources.limits, len(self._streams_of.get(visitor, ()))
        if not self._is_open:
            raise _stopping()
        if own_streams >= (most := limits.watched_calls_streams_per_person):
            limit = "the limit watched_calls_streams_per_person"
            message = f"One person may have {most} streams open ({limit}). Close one."
            raise GreenroomError("rate_limited", message, retry_after=5)
        if self._calls + calls <= (most := limits.watched_calls_per_process):
            return
        full = f"{most} calls are being watched (the limit watched_calls_per_process)."
        heaviest = max(self._streams_of, key=self._calls_of.__getitem__, default=None)
        if self._calls_of[heaviest] <= self._calls_of[visitor or workspace_id] + calls:
            raise overloaded(full)
        while self._calls + calls > most:
            newest = self._streams_of[heaviest][-1]
            newest.end(overloaded(full))
            self._remove(newest, heaviest)

    def _remove(self, stream: Stream, visitor: Hashable | None) -> None:
        del self._streams[stream]
        self._calls -= len(stream.calls)
        holder = visitor or stream.caller.workspace_id
        self._calls_of[holder] -= len(stream.calls)
        if not self._calls_of[holder]:
            del self._calls_of[holder]
        if visitor:
            self._streams_of[visitor].remove(stream)
            if not self._streams_of[visitor]:
                del self._streams_of[visitor]
        for is_slow in (False, True):
            if audience := self._audiences.get((stream.caller.workspace_id, is_slow)):
                audience.remove(stream)

    def _audience(self, workspace_id: str, *, is_slow: bool) -> Audience:
        if (audience := self._audiences.get((workspace_id, is_slow))) is None:
            audience = self._audiences[workspace_id, is_slow] = Audience(
                self._resources, self._definitions, self._programs, workspace_id, is_slow=is_slow
            )
            self._supervisor.start_task("live results", partial(self._serve, audience))
        return audience

    async def _serve(self, audience: Audience) -> None:
        clock, workspace_id = self._resources.clock, audience.workspace_id
        follow_at, failing_since = 0.0, None
        audience.news.set()  # After a crash, the round that was under way is taken again.
        while audience.streams:
            with trio.move_on_after(FOLLOWED_MS / 1000 / 3):
                await audience.news.wait()
            audience.news, began, pause = trio.Event(), trio.current_time(), SHORTEST_PAUSE
            try:
                if began >= follow_at:
                    await follow(self._database, workspace_id, clock.now_ms())
                    follow_at = began + FOLLOWED_MS / 1000 / 3
                async with self._slow_turn if audience.is_slow else nullcontext():
                    taken = await audience.take_round()
            except (GreenroomError, Outdated) as error:
                audience.news.set()
                failing_since = failing_since or began
                if isinstance(error, GreenroomError):
                    log.debug("Live results will be tried again: %s", error)
                    pause = LONGEST_PAUSE
                if trio.current_time() > failing_since + FAILING_SECONDS:
                    for stream in audience.streams:
                        stream.end(unavailable("Live results cannot be kept current."))
            else:
                failing_since = None
                if taken.lacked_changes:  # An erasure ends the following.
                    follow_at = min(follow_at, began + 1)
                for stream in (each for each in taken.too_slow if each in audience.streams):
                    audience.remove(stream)
                    self._audience(workspace_id, is_slow=True).add(stream)
                busy = trio.current_time() - began + MESSAGE_SECONDS * taken.woken
                pause = min(max(3 * busy, SHORTEST_PAUSE), LONGEST_PAUSE)
            await trio.sleep(pause)
        del self._audiences[workspace_id, audience.is_slow]


def _stopping() -> GreenroomError:
    return unavailable("The server is stopping.")
