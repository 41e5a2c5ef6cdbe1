"""A datastore's actor: it merges concurrent reads into one query, and plain writes into a wave."""

from collections.abc import Collection, Sequence
from functools import partial
from typing import NamedTuple

from greenroom.actors.mailbox import Envelope
from greenroom.actors.supervisor import Address, Supervisor
from greenroom.actors.transactions.committer import Committer, WaveResources
from greenroom.runtime.transactions.waves.read_set import CounterKey, ReadKey, ReadSet, RecordKey
from greenroom.runtime.transactions.waves.wave import KEYS_PER_LOAD
from greenroom.storage.transactions.read_set import load_read_set


class Read(NamedTuple):
    keys: Collection[ReadKey]


class DatastoreActor:
    """It never awaits another actor, so the actors that await it cannot deadlock."""

    def __init__(self, resources: WaveResources, workspace_id: str) -> None:
        self._load = partial(load_read_set, resources.database, workspace_id)
        self._committer = Committer(resources, workspace_id, self._load)

    async def serve(self, envelopes: Sequence[Envelope]) -> None:
        reads: list[Envelope] = []
        writes: list[Envelope] = []
        wanted: set[ReadKey] = set()
        for envelope in envelopes:
            if not isinstance(envelope.message, Read):
                writes.append(envelope)
            elif len(wanted) < KEYS_PER_LOAD:
                reads.append(envelope)
                wanted.update(envelope.message.keys)
        if reads:
            found = await self._load(wanted)
            for envelope in reads:
                envelope.answer({key: found[key] for key in envelope.message.keys})
        if writes:
            await self._committer.commit(writes)


class Datastores:
    """The way to a workspace's datastore actors."""

    def __init__(self, supervisor: Supervisor, resources: WaveResources, workspace_id: str) -> None:
        self._supervisor = supervisor
        self._workspace_id = workspace_id
        self._start = partial(DatastoreActor, resources, workspace_id)

    def post(self, datastore: str, message: object) -> Envelope:
        address = Address("datastore", self._workspace_id, datastore)
        return self._supervisor.post(address, self._start, message)

    async def load(self, wanted: Collection[ReadKey]) -> ReadSet:
        """Asks all the datastores at once. The answers need not be of one instant."""
        by_datastore: dict[str, list[ReadKey]] = {}
        for key in wanted:
            assert isinstance(key, RecordKey | CounterKey)
            by_datastore.setdefault(key.datastore, []).append(key)
        read_set: ReadSet = {}
        for envelope in [self.post(name, Read(part)) for name, part in by_datastore.items()]:
            read_set |= await envelope.wait()
        return read_set
