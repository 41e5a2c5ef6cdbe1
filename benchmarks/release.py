"""The last release beside today's code, so that one run can measure both.

with released() as release:
    await release.measure("checkouts", ...)                 # a job of workloads.py
    server_process(database, **release.process_settings)    # its `greenroom serve`

The release runs on the libraries that are installed, so only Greenroom's own code differs.
"""

import json
import os
import subprocess
import sys
import tarfile
import tempfile
from contextlib import contextmanager
from io import BytesIO
from pathlib import Path
from typing import NamedTuple

import trio

HERE = Path(__file__).resolve().parent
RELEASE_COMMIT = "79088d0"  # 0.1.0


class Tree(NamedTuple):
    """A copy of the project."""

    root: Path

    @property
    def process_settings(self):
        """With these, a Python process imports this tree's Greenroom and not the installed one."""
        return {"cwd": self.root, "env": os.environ | {"PYTHONPATH": str(self.root)}}

    async def measure(self, workload, **arguments):
        """Runs a function of workloads.py in a process of its own, and gives its result."""
        request = json.dumps(arguments, default=str)
        command = [sys.executable, HERE / "workloads.py", workload, request]
        done = await trio.run_process(command, capture_stdout=True, **self.process_settings)
        answer = json.loads(done.stdout)
        assert Path(answer["package"]) == self.root / "greenroom", answer
        return answer["result"]


TODAY = Tree(HERE.parent)


@contextmanager
def released(commit=RELEASE_COMMIT):
    """The tree at that commit of this repository, in a temporary folder."""
    archive = subprocess.run(["git", "archive", commit], cwd=TODAY.root, stdout=subprocess.PIPE)
    if archive.returncode:
        sys.exit(f"This needs a clone with its history, as far back as {commit}.")
    with tempfile.TemporaryDirectory(prefix="greenroom-release-") as folder:
        with tarfile.open(fileobj=BytesIO(archive.stdout)) as files:
            files.extractall(folder, filter="data")
        yield Tree(Path(folder).resolve())
