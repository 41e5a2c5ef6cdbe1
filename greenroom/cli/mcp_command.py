"""`greenroom mcp`."""

from functools import partial
from typing import Any

import click

from greenroom.cli.options import (
    DEFAULT_URL,
    key_option,
    limit_option,
    model_options,
    one_of_url_and_database,
    option,
)


@click.command()
@option("--url", help=f"The server.  [default: {DEFAULT_URL}]")
@option("--database", metavar="URL", help="Or a database, to run without a server.")
@key_option
@option("--toolset", help="Offer only these tools.")
@limit_option
@model_options
def mcp(
    url: str | None, database: str | None, key: str | None, toolset: str | None, **settings: Any
) -> None:
    """Offer a key's tools to an MCP client, over standard input and output.

    The limits and models apply with --database, and should be those of any server on it.
    """
    import trio

    from greenroom import open_runtime
    from greenroom.cli.client import connect
    from greenroom.client.session import require_key
    from greenroom.http.mcp.stdio import serve_tools
    from greenroom.storage.engine.opening import require_existing

    url, database = one_of_url_and_database(url, database)
    require_existing(database or "")

    async def speak(list_tools: Any, call_tool: Any) -> None:
        list_tools = partial(list_tools, toolset=toolset)
        await list_tools(limit=1)  # A wrong key or toolset is told now, and not to the model.
        await serve_tools(list_tools, partial(call_tool, toolset=toolset))

    async def run() -> None:
        if database:
            async with open_runtime(database, **settings) as runtime:
                tools = (await runtime.authenticate(require_key(key))).tools
                await speak(tools.list, tools.call)
        else:
            async with connect((url or DEFAULT_URL).removesuffix("/mcp"), key) as client:
                await speak(client.tools.list, client.tools.call)

    trio.run(run)
