"""Which actor commits to a datastore. Datastores that a function writes together share one.

Two owners of one datastore would be as correct as two servers are, and as wasteful. So this need
not be exact, and is learnt from the calls: each gives its datastores the least of their owners'
names, and after a few calls all that are linked have the same.
"""

from collections.abc import Collection

from cachetools import FIFOCache

REMEMBERED = 10_000  # Datastores. One that is pushed out finds its owner again at its next call.


class Owners:
    def __init__(self) -> None:
        self._owners: FIFOCache[tuple[str, str], str] = FIFOCache(REMEMBERED)

    def of(self, workspace_id: str, datastores: Collection[str]) -> str:
        return min(self._of_each(workspace_id, datastores))

    def join(self, workspace_id: str, datastores: Collection[str]) -> str:
        """The same, and from now on the owner of each of them."""
        owners = self._of_each(workspace_id, datastores)
        owner = min(owners)
        if len(owners) > 1:
            self._owners.update({(workspace_id, name): owner for name in datastores})
        return owner

    def _of_each(self, workspace_id: str, datastores: Collection[str]) -> set[str]:
        return {self._owners.get((workspace_id, name), name) for name in datastores}
