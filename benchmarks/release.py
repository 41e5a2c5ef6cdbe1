"""The last release beside today's code, so that one run can measure both.

with released() as release:
    await release.measure("checkouts", ...)                 # a job of workloads.py
    server_process(database, **release.process_settings)    # its `greenroom serve`

The release runs on the libraries that are installed, so only Greenroom's own code differs.
"""

import json
import sys
from contextlib import contextmanager
from pathlib import Path
from typing import NamedTuple

import trio

HERE = Path(__file__).resolve().parent
sys.path.append(str(HERE.parent))

from tests.support.releases import trees  # noqa: E402


class Tree(NamedTuple):
    """A copy of the project."""

    root: Path

    @property
    def process_settings(self):
        return trees.settings_for(self.root)

    async def measure(self, workload, script="workloads.py", **arguments):
        """Runs a function of the script in a process of its own, and gives its result."""
        request = json.dumps(arguments, default=str)
        command = [sys.executable, HERE / script, workload, request]
        done = await trio.run_process(command, capture_stdout=True, **self.process_settings)
        answer = json.loads(done.stdout)
        assert Path(answer["package"]) == self.root / "greenroom", answer
        return answer["result"]


TODAY = Tree(HERE.parent)
*_, LAST_RELEASE = trees.COMMITS


@contextmanager
def released(version=LAST_RELEASE):
    """A release's tree, from this repository's history, in a temporary folder."""
    with trees.released(trees.COMMITS[version]) as settings:
        yield Tree(settings["cwd"])
