"""Deploying a whole project, whose body may be as large as a file."""

from greenroom.actors.handle.deployments import Deployments
from greenroom.http.exchange import Exchange
from greenroom.http.route import Endpoint, Route
from greenroom.http.site import Site


class DeploymentRoute(Route):
    async def receive(self, site: Site, exchange: Exchange) -> bytes:
        return await exchange.body(site.runtime.limits.file_bytes, "file_bytes")


DEPLOYMENT_ROUTES: list[Endpoint] = [DeploymentRoute("POST", "/deployments", Deployments.apply)]
