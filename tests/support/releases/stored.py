"""The databases that earlier releases stored in `tests/releases/`."""

import gzip
import json
from pathlib import Path

from tests.support.databases import script

RELEASES = sorted(path.parent for path in Path(__file__).parents[2].glob("releases/*/names.txt"))


def unpacked(release, name):
    return gzip.decompress((release / f"{name}.gz").read_bytes())


def restore(release, url):
    if url.startswith("sqlite"):
        Path(url.removeprefix("sqlite:///")).write_bytes(unpacked(release, "sqlite.db"))
        return json.loads(unpacked(release, "sqlite.json"))
    script(url, unpacked(release, "postgres.sql").decode())
    return json.loads(unpacked(release, "postgres.json"))
