"""Playing a wave on a thread, and loading what its jobs read."""

from collections.abc import Iterable

from greenroom.actors.engine.resources import WaveResources
from greenroom.runtime.engine.contention import Strategy
from greenroom.runtime.engine.keys import ReadKey
from greenroom.runtime.engine.wave import Wave
from greenroom.runtime.keys import RevisionKey
from greenroom.runtime.queries.scans import SearchKey
from greenroom.storage.engine.database import Reader
from greenroom.storage.transactions.read_set import load_read_set
from greenroom.storage.transactions.scans import load_with_searches


class Player:
    def __init__(self, resources: WaveResources, workspace_id: str, strategy: Strategy) -> None:
        self._resources = resources
        self._workspace_id = workspace_id
        self._strategy = strategy

    async def play(self, wave: Wave, reader: Reader) -> Wave:
        """Gives a whole wave of at least the first job, though perhaps not this very one."""
        await self._finish(wave, reader)
        self._strategy.measure(wave)
        if self._strategy.doubts(wave):
            return await self.correct(wave, reader, wave.guessed)
        return wave

    async def correct(self, wave: Wave, reader: Reader, keys: Iterable[ReadKey]) -> Wave:
        """Loads these keys of a whole wave, and plays it again if any was not as it thought."""
        corrected = wave.corrected(
            await load_read_set(reader, self._workspace_id, _with_revisions(wave, keys))
        )
        if corrected is not wave:
            await self._finish(corrected, reader)
        return corrected

    async def _finish(self, wave: Wave, reader: Reader) -> None:
        while missing := await self._advance(wave):
            searched = [key for key in missing if isinstance(key, SearchKey)]
            keys = [key for key in missing if not isinstance(key, SearchKey)]
            keys = _with_revisions(wave, [*keys, *self._strategy.likely_needed(wave)])
            wave.learn(*await load_with_searches(reader, self._workspace_id, keys, searched))

    async def _advance(self, wave: Wave) -> set[ReadKey | SearchKey]:
        if wave.terms.deadline is not None:
            return await self._resources.locked_threads.run(wave.advance)
        async with self._resources.thread_shares[self._workspace_id]:
            return await self._resources.threads.run(wave.advance)


def _with_revisions(wave: Wave, keys: Iterable[ReadKey]) -> list[ReadKey]:
    return [*keys, *map(RevisionKey, wave.datastores)]
