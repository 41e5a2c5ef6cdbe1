"""The databases that earlier releases stored in `tests/releases/`."""

import gzip
import json
from pathlib import Path

from tests.support.databases import script
from tests.support.furnishing import lines_of, written

RELEASES = sorted(path.parent for path in Path(__file__).parents[2].glob("releases/*/names.txt"))


def unpacked(release, name):
    return gzip.decompress((release / f"{name}.gz").read_bytes())


def holds_all_of(now, then):
    """Later releases may add members, and nothing else."""
    if isinstance(then, dict):
        return all(name in now and holds_all_of(now[name], then[name]) for name in then)
    if isinstance(then, list):
        return len(now) == len(then) and all(map(holds_all_of, now, then))
    return now == then


async def assert_exports_the_same(runtime, workspace, export):
    now = lines_of(await written(runtime.export_workspace, workspace))[1:]
    then = lines_of(export.encode())[1:]
    then[-1].pop("not_brought", None)  # It counts what no export carries, such as webhooks.
    assert holds_all_of(now, then)


def restore(release, url):
    if url.startswith("sqlite"):
        Path(url.removeprefix("sqlite:///")).write_bytes(unpacked(release, "sqlite.db"))
        return json.loads(unpacked(release, "sqlite.json"))
    script(url, unpacked(release, "postgres.sql").decode())
    return json.loads(unpacked(release, "postgres.json"))
