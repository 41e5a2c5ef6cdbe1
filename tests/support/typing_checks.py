"""Runs mypy on programs that import Greenroom."""

import os
import subprocess
import sys
from pathlib import Path

from filelock import FileLock

ROOT = Path(__file__).parents[2]
CACHE = ROOT / ".pytest_cache" / "mypy"


def assert_well_typed(folder, *files):
    """Reading Greenroom takes most of the time, so all checks share a cache and take turns."""
    command = [sys.executable, "-m", "mypy", "--strict", "--cache-dir", CACHE, *files]
    variables = os.environ | {"MYPYPATH": str(ROOT)}
    with FileLock(CACHE.with_suffix(".lock")):
        done = subprocess.run(command, cwd=folder, env=variables, capture_output=True, text=True)
    assert done.returncode == 0, done.stdout + done.stderr
