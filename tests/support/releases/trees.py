"""The code of a release, from this repository's history, to run beside today's."""

import os
import subprocess
import tarfile
import tempfile
from contextlib import contextmanager
from io import BytesIO
from pathlib import Path

# The oldest first. Benchmarks compare with the last, unless their targets name another.
COMMITS = {"0.1.0": "79088d0", "0.2.0": "f83ee52", "0.3.0": "0673038"}


def settings_for(root):
    """With these, a Python process imports this tree's Greenroom and not the installed one."""
    # Without its bytecode, each process would compile the whole tree again.
    variables = {"PYTHONPATH": str(root), "PYTHONDONTWRITEBYTECODE": ""}
    return {"cwd": root, "env": os.environ | variables}


@contextmanager
def released(commit):
    """Yields the settings for the tree at that commit, in a temporary folder."""
    here = Path(__file__).parents[3]
    archive = subprocess.run(["git", "archive", commit], cwd=here, stdout=subprocess.PIPE)
    if archive.returncode:
        raise LookupError(f"This needs a clone with its history, as far back as {commit}.")
    with tempfile.TemporaryDirectory(prefix="greenroom-release-") as folder:
        with tarfile.open(fileobj=BytesIO(archive.stdout)) as files:
            files.extractall(folder, filter="data")
        yield settings_for(Path(folder).resolve())
