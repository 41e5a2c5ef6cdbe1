"""Which committer serves a datastore. Datastores that a function writes together share one.

Two committers of one datastore would be as correct as two servers are, and as wasteful. So this
need not be exact, and is learnt from the calls: each gives its datastores the least of their
groups' names, and after a few calls all that are linked have the same.
"""

from collections.abc import Collection

REMEMBERED = 10_000  # Datastores. Past it all are forgotten, and each finds its group again.


class Groups:
    def __init__(self) -> None:
        self._groups: dict[tuple[str, str], str] = {}

    def of(self, workspace_id: str, datastores: Collection[str]) -> str:
        return min(self._of_each(workspace_id, datastores))

    def join(self, workspace_id: str, datastores: Collection[str]) -> str:
        """The same, and from now on the group of each of them."""
        groups = self._of_each(workspace_id, datastores)
        group = min(groups)
        if len(groups) > 1:
            if len(self._groups) > REMEMBERED:
                self._groups.clear()
            self._groups.update({(workspace_id, name): group for name in datastores})
        return group

    def _of_each(self, workspace_id: str, datastores: Collection[str]) -> set[str]:
        return {self._groups.get((workspace_id, name), name) for name in datastores}
