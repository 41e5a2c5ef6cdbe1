"""The official MCP client, connected over HTTP or through `greenroom mcp`."""

import sys
from contextlib import asynccontextmanager

import httpx2
from mcp import Client, StdioServerParameters
from mcp.client.streamable_http import streamable_http_client


@asynccontextmanager
async def over_http(url, key, mode="auto", toolset=None):
    address = f"{url}/mcp" + (f"?toolset={toolset}" if toolset else "")
    async with (
        httpx2.AsyncClient(headers={"authorization": f"Bearer {key}"}, timeout=60) as http,
        Client(streamable_http_client(address, http_client=http), mode=mode) as session,
    ):
        yield session


def over_stdio(url, key, mode="auto", toolset=None, flag="--url"):
    arguments = ["-m", "greenroom", "mcp", flag, url, *(["--toolset", toolset] if toolset else [])]
    command = StdioServerParameters(
        command=sys.executable, args=arguments, env={"GREENROOM_KEY": key}
    )
    return Client(command, mode=mode)
