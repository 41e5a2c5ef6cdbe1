"""A datastore's actor: it merges concurrent reads into one query, and plain writes into a wave."""

from collections.abc import Collection, Sequence
from functools import partial
from typing import NamedTuple

from greenroom.actors.mailbox import Letter
from greenroom.actors.supervisor import Address, Supervisor
from greenroom.actors.transactions.committer import Settler, Stage
from greenroom.runtime.transactions.waves.read_set import CounterKey, Fact, Facts, RecordKey
from greenroom.runtime.transactions.waves.wave import FACTS_PER_READ
from greenroom.storage.transactions.read_set import load_facts


class Read(NamedTuple):
    facts: Collection[Fact]


class DatastoreActor:
    """It never awaits another actor, so the actors that await it cannot deadlock."""

    def __init__(self, stage: Stage, workspace_id: str) -> None:
        self._load = partial(load_facts, stage.database, workspace_id)
        self._settler = Settler(stage, workspace_id, self._load)

    async def serve(self, letters: Sequence[Letter]) -> None:
        reads: list[Letter] = []
        writes: list[Letter] = []
        wanted: set[Fact] = set()
        for letter in letters:
            if not isinstance(letter.message, Read):
                writes.append(letter)
            elif len(wanted) < FACTS_PER_READ:
                reads.append(letter)
                wanted.update(letter.message.facts)
        if reads:
            found = await self._load(wanted)
            for letter in reads:
                letter.answer({fact: found[fact] for fact in letter.message.facts})
        if writes:
            await self._settler.settle(writes)


class Datastores:
    """The way to a workspace's datastore actors."""

    def __init__(self, supervisor: Supervisor, stage: Stage, workspace_id: str) -> None:
        self._supervisor = supervisor
        self._workspace_id = workspace_id
        self._start = partial(DatastoreActor, stage, workspace_id)

    def post(self, datastore: str, message: object) -> Letter:
        address = Address("datastore", self._workspace_id, datastore)
        return self._supervisor.post(address, self._start, message)

    async def load(self, wanted: Collection[Fact]) -> Facts:
        """Asks all the datastores at once. The answers need not be of one instant."""
        by_datastore: dict[str, list[Fact]] = {}
        for fact in wanted:
            assert isinstance(fact, RecordKey | CounterKey)
            by_datastore.setdefault(fact.datastore, []).append(fact)
        facts: Facts = {}
        for letter in [self.post(name, Read(part)) for name, part in by_datastore.items()]:
            facts |= await letter.wait()
        return facts
