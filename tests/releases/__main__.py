"""Writes this version's folder: `python -m tests.releases`. Needs PostgreSQL."""

import gzip
import json
import re
import subprocess
import tempfile
from importlib.metadata import version
from pathlib import Path

import msgspec
import trio

from greenroom.http.api import api_document
from greenroom.runtime.ids import now_ms
from tests.support.access import Issuer
from tests.support.furnishing import furnish, written
from tests.support.postgres_cluster import Cluster
from tests.support.releases import application
from tests.support.releases.surface import of_python_and_commands
from tests.support.remembering import log_in, opened


async def fill(url):
    """What a test needs to know in order to recognise the database."""
    async with opened(url, webhook_allow=["127.0.0.1"]) as runtime:
        keys, shop = await runtime.init(), await runtime.workspace()
        await furnish(shop, await log_in(runtime, keys), Issuer(runtime, keys))
        await shop.files.create(filename="note.txt", file=b"kept")
        await application.install(shop)
        export = await written(runtime.export_workspace, "default")
        audit = await shop.audit.list(limit=200)
        shown = await application.shown(shop)
    stored = {"keys": keys, "audit": audit.data, "export": export.decode()}
    return stored | {"application": shown, "at_ms": now_ms()}


def save(name, content):
    (folder / f"{name}.gz").write_bytes(gzip.compress(content, mtime=0))


if __name__ == "__main__":
    folder = Path(__file__).with_name(version("greenroom"))
    folder.mkdir()
    with tempfile.TemporaryDirectory() as scratch:
        save("sqlite.json", msgspec.json.encode(trio.run(fill, f"sqlite:///{scratch}/a.db")))
        save("sqlite.db", Path(scratch, "a.db").read_bytes())
    with Cluster() as cluster:
        save("postgres.json", msgspec.json.encode(trio.run(fill, cluster.url)))
        command = [cluster.binaries / "pg_dump", "--inserts", "--no-owner", cluster.url]
        dump = subprocess.run(command, capture_output=True, check=True).stdout
        # Without settings and the schema's name, so that it loads into any schema.
        noise = rb"(?m)^(--.*|\\.*|SET \w+ = \S+;|SELECT pg_catalog.*)\n"
        save("postgres.sql", re.sub(noise, b"", dump).replace(b"public.", b""))
    save("openapi.json", json.dumps(api_document()).encode())
    (folder / "names.txt").write_text("\n".join(sorted(set(of_python_and_commands()))) + "\n")
