"""Reads of single records. They wait for no write, and those that arrive together share a query."""

from greenroom.actors.mailbox import InHand
from greenroom.storage.engine.database import Database
from greenroom.storage.rows.loading import load_rows

READS_PER_QUERY = 64  # At most 32 MiB of the largest records.


class ReaderActor:
    """A message is a list of keys, and its answer their values."""

    def __init__(self, database: Database, workspace_id: str) -> None:
        self._database = database
        self._workspace_id = workspace_id

    async def serve(self, envelopes: InHand) -> None:
        reads = envelopes[:READS_PER_QUERY]
        wanted = [key for envelope in reads for key in envelope.message]
        found = await load_rows(self._database, self._workspace_id, wanted)
        for envelope in reads:
            envelope.answer({key: found[key] for key in envelope.message})
