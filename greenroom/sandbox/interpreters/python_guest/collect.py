"""The first pass of the build runs this alone, to get at the standard library and the bindings."""

import os
from pathlib import Path

import wit_world


class WitWorld(wit_world.WitWorld):  # type: ignore[misc]
    """The tool insists on the exports, though nothing will call them."""

    load = run = bytes


for folder in os.environ["PYTHONPATH"].split(":"):
    if folder != "/0":
        for source in Path(folder).rglob("*.py"):
            copy = "/0/library" / source.relative_to(folder)
            copy.parent.mkdir(parents=True, exist_ok=True)
            copy.write_bytes(source.read_bytes())
