"""Writes this version's folder: `python -m tests.releases`. Needs PostgreSQL."""

import gzip
import json
import re
import sqlite3
import subprocess
import sys
import tempfile
from contextlib import closing
from functools import partial
from importlib.metadata import version
from pathlib import Path

import msgspec
import trio

from greenroom.actors.effects.mock_services import MockServices
from greenroom.http.api import api_document
from greenroom.runtime.effects.secrets import new_secret_key
from tests.support.access import Issuer
from tests.support.furnishing import furnish, written
from tests.support.issuers import LOOPBACK, PassingClock
from tests.support.postgres_cluster import Cluster
from tests.support.releases import application, theatre
from tests.support.releases.surface import of_python_and_commands
from tests.support.releases.trees import COMMITS
from tests.support.remembering import log_in
from tests.support.seams import open_in
from tests.support.upstream import STALL, scripted_upstream


async def fill(url, copy):
    """Gives what a test needs to know in order to recognise the database, and `copy()` of it."""
    clock, services, stalls = PassingClock(), MockServices(), theatre.Stalls()
    parts = {"clock": clock, "services": services.answer, "storage": stalls.storage}
    async with scripted_upstream(lambda _: STALL) as model:
        settings = {"secret_key": new_secret_key(), "model_url": model.url, "model": "scripted"}
        async with open_in(
            url, settings=settings | LOOPBACK, sweep=theatre.SWEEP, **parts
        ) as runtime:
            keys = await runtime.init()
            stored = {"keys": keys, "secret_key": settings["secret_key"]}
            stored |= await fill_shop(runtime, keys)
            async with theatre.busy(
                runtime, keys, database_url=url, clock=clock, services=services, stalls=stalls
            ) as known:
                stored |= {"theatre": known, "at_ms": clock.now_ms()}
                return msgspec.json.encode(stored), copy()


async def fill_in_time(url, copy):
    with trio.fail_after(120):
        return await fill(url, copy)


async def fill_shop(runtime, keys):
    shop = await runtime.workspace()
    await furnish(shop, await log_in(runtime, keys), Issuer(runtime, keys))
    await shop.files.create(filename="note.txt", file=b"kept")
    await application.install(shop)
    export = await written(runtime.export_workspace, "default")
    audit = await shop.audit.list(limit=200)
    shown = await application.shown(shop)
    return {"audit": audit.data, "export": export.decode(), "application": shown}


def copy_sqlite(path):
    backup = path.with_name("backup.db")
    with closing(sqlite3.connect(path)) as source, closing(sqlite3.connect(backup)) as target:
        source.backup(target)
    return backup.read_bytes()


def dump_postgres(cluster):
    command = [cluster.binaries / "pg_dump", "--inserts", "--no-owner", cluster.url]
    dump = subprocess.run(command, capture_output=True, check=True).stdout
    # Without settings and the schema's name, so that it loads into any schema.
    noise = rb"(?m)^(--.*|\\.*|SET \w+ = \S+;|SELECT pg_catalog.*)\n"
    return re.sub(noise, b"", dump).replace(b"public.", b"")


def main():
    if (release := version("greenroom")) in COMMITS:
        sys.exit(f"{release} is released, and its folder must not change. Raise the version first.")
    files = {"openapi.json": json.dumps(api_document()).encode()}
    with tempfile.TemporaryDirectory() as scratch:
        path = Path(scratch, "a.db")
        filled = trio.run(fill_in_time, f"sqlite:///{path}", partial(copy_sqlite, path))
        files["sqlite.json"], files["sqlite.db"] = filled
    with Cluster() as cluster:
        filled = trio.run(fill_in_time, cluster.url, partial(dump_postgres, cluster))
        files["postgres.json"], files["postgres.sql"] = filled

    folder = Path(__file__).with_name(release)
    folder.mkdir(exist_ok=True)
    for name, content in files.items():
        (folder / f"{name}.gz").write_bytes(gzip.compress(content, mtime=0))
    (folder / "names.txt").write_text("\n".join(sorted(set(of_python_and_commands()))) + "\n")


if __name__ == "__main__":
    main()
