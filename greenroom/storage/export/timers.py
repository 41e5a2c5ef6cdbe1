"""Setting the timers of an import going, or seeing that none does."""

from collections import Counter
from collections.abc import Sequence

from greenroom.runtime.effects.schedules import backlog_share
from greenroom.runtime.errors import invalid
from greenroom.runtime.export.items import Item
from greenroom.runtime.limits import Limits
from greenroom.runtime.transactions.functions import Function
from greenroom.storage.engine.database import Transaction
from greenroom.storage.export.writing import SQL
from greenroom.storage.rows.schedules import SQL as SCHEDULES
from greenroom.storage.transactions.schedules import cron_queries


class ImportedTimers:
    def __init__(self, workspace_id: str, limits: Limits, *, are_wanted: bool) -> None:
        self._workspace_id = workspace_id
        self._most = limits.pending_schedules
        self._are_wanted = are_wanted
        self._pending: Counter[str] = Counter()  # By datastore.
        self._crons: list[Function] = []

    @property
    def crons(self) -> int:
        """How many the file has, whether or not they are wanted."""
        return len(self._crons)

    def sift(self, items: Sequence[Item]) -> list[Item]:
        """Returns those that are to be stored."""
        kept = [item for item in items if self._are_wanted or item.type != "schedule"]
        for item in kept:
            if item.type == "function_version":
                function, _ = item.value
                if function.cron and function.enabled and function.version == function.live_version:
                    self._crons.append(function)
            elif item.type == "schedule":
                place, schedule = item.value
                self._pending[place.datastore] += backlog_share(place, schedule)
                if self._pending.total() > self._most:
                    excess = f"over {self._most} pending schedules (the limit pending_schedules)"
                    raise invalid(None, f"Line {item.line}: The file has {excess}.")
        return kept

    async def finish(self, transaction: Transaction, now: int) -> dict[str, int]:
        """Returns how many of each kind will now run."""
        workspace_id = self._workspace_id
        for function in self._crons:
            if self._are_wanted:
                queries = cron_queries(workspace_id, function.name, function, now)
            else:
                queries = [SQL.disable_function(workspace_id=workspace_id, name=function.name)]
            await transaction.execute(*queries)
        counts = [(workspace_id, name, count) for name, count in self._pending.items()]
        await transaction.execute(SCHEDULES.add_to_counts(rows=counts))
        crons = self.crons if self._are_wanted else 0
        return {"schedules": self._pending.total(), "crons": crons}
