"""The export of a workspace. There is no route for import: a key must not mint approvals."""

from collections.abc import Mapping
from typing import Any, ClassVar

from greenroom.actors.handle import Handle
from greenroom.actors.handle.export import Export
from greenroom.actors.handle.service import Service
from greenroom.http.exchange import Exchange
from greenroom.http.replies import Reply
from greenroom.http.route import Endpoint, Route
from greenroom.http.site import Site


class ExportRoute(Route):
    # The same bytes. Generators of clients that know no JSON Lines can take them as a file.
    streams: ClassVar[tuple[str, ...]] = ("application/x-ndjson", "application/octet-stream")

    async def answer(
        self, holder: Service, site: Site, exchange: Exchange, path: Mapping[str, str]
    ) -> Reply:
        """It replies from within the snapshot, so that failing to get one still has a status."""
        head = await super().answer(holder, site, exchange, path)
        assert isinstance(holder, Handle)
        async with holder.export.opened() as write:
            await exchange.reply(head._replace(stream=write))
        return head

    def render(self, result: Any, exchange: Exchange) -> Reply:
        asked = exchange.header("accept")
        media_type = asked if asked and asked in self.streams else self.streams[0]
        return Reply(200, {"content-type": media_type, "cache-control": "no-store"})


EXPORT_ROUTES: list[Endpoint] = [ExportRoute("POST", "/api/v2/workspace/export", Export.authorize)]
