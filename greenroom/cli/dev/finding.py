"""Pointing a command at the project's `dev`. Every command imports this, so it stays light."""

from functools import wraps
from typing import Any
from urllib.parse import urlsplit

import click
from click.core import ParameterSource

from greenroom.dev_folder import nearest_dev_folder

_LOOPBACK = ("127.0.0.1", "::1")


def finding_dev(command: click.Command) -> click.Command:
    """Gives a command with `--url` and `--key` those of the project's `dev`, if it has none."""
    run = command.callback
    if run is None or not {"url", "key"} <= {parameter.name for parameter in command.params}:
        return command

    @wraps(run)
    def with_defaults(**given: Any) -> Any:
        return run(**given | ({} if given.get("database") else _found(given["url"], given["key"])))

    command.callback = with_defaults
    return command


def _found(url: str | None, key: str | None) -> dict[str, str]:
    """Its key goes to no other server. Nor does a file send anybody's key off this machine."""
    folder = nearest_dev_folder()
    if not (server := folder.server() if folder else {}):
        return {}
    if click.get_current_context().get_parameter_source("url") != ParameterSource.DEFAULT:
        return server if not key and (url or "").rstrip("/") == server["url"] else {}
    if not key:
        return server
    return {"url": server["url"]} if urlsplit(server["url"]).hostname in _LOOPBACK else {}
