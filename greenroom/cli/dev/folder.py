"""`.greenroom/`, where `dev` keeps its database and account, and other commands find its address.

Every command imports this, so it loads nothing heavy.
"""

import json
import os
from collections.abc import Iterator
from contextlib import contextmanager
from functools import wraps
from pathlib import Path
from typing import Any
from urllib.parse import urlsplit

import click
from click.core import ParameterSource

_LOOPBACK = ("127.0.0.1", "::1")


class DevFolder:
    def __init__(self, project: Path) -> None:
        self.path = project / ".greenroom"
        self.database = f"sqlite:///{self.path.absolute()}/dev.db"

    def make(self) -> None:
        self.path.mkdir(mode=0o700, exist_ok=True)
        (self.path / ".gitignore").write_text("*\n")  # Whatever the project's own file says.

    def read(self, name: str) -> dict[str, str]:
        """Empty if the file is absent or spoilt."""
        try:
            found = json.loads((self.path / f"{name}.json").read_bytes())
        except (OSError, ValueError):
            return {}
        return {key: str(value) for key, value in found.items()} if type(found) is dict else {}

    def write(self, name: str, values: dict[str, str]) -> None:
        draft = self.path / f"{name}.draft"
        with open(draft, "w", opener=lambda path, flags: os.open(path, flags, 0o600)) as file:
            json.dump(values, file, indent=2)
        draft.replace(self.path / f"{name}.json")

    @contextmanager
    def announcing(self, url: str, key: str) -> Iterator[None]:
        self.write("server", {"url": url, "key": key})
        try:
            yield
        finally:
            (self.path / "server.json").unlink(missing_ok=True)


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
    here = Path.cwd()
    project = next((each for each in (here, *here.parents) if _is_project(each)), None)
    server = DevFolder(project).read("server") if project else {}
    if server.keys() != {"url", "key"}:
        return {}
    if click.get_current_context().get_parameter_source("url") != ParameterSource.DEFAULT:
        return server if not key and (url or "").rstrip("/") == server["url"] else {}
    if not key:
        return server
    return {"url": server["url"]} if urlsplit(server["url"]).hostname in _LOOPBACK else {}


def _is_project(folder: Path) -> bool:
    """Any package may have an app.py, so a project without a file is known by its database."""
    signs = (folder / "greenroom.toml", folder / ".greenroom" / "dev.db")
    return any(map(os.path.isfile, signs))  # Unlike `Path.is_file`, this never raises.
