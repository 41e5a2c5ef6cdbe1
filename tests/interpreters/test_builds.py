"""Every server builds its own interpreters, and all must agree."""

import json
import os
import subprocess
import sys
from pathlib import Path

from tests.support.marks import long_run
from tests.support.source_programs import PROGRAMS

pytestmark = long_run


def results_of_a_new_build(folder, hash_seed, **variables):
    folder.mkdir()
    variables |= {"XDG_CACHE_HOME": folder, "TMPDIR": folder, "PYTHONHASHSEED": hash_seed}
    done = subprocess.run(
        [sys.executable, "-m", "tests.support.source_programs"],
        cwd=Path(__file__).parents[2],
        env=os.environ | variables,
        stdout=subprocess.PIPE,
        check=True,
    )
    assert len(list(folder.glob("greenroom/interpreters/*.zip"))) == 3
    return json.loads(done.stdout)


def test_interpreters_built_apart_give_the_same_output_logs_and_fuel(tmp_path):
    one = results_of_a_new_build(tmp_path / "a", "1")
    other = results_of_a_new_build(
        tmp_path / "a much longer name", "2", TZ="Asia/Tokyo", LC_ALL="C"
    )
    assert one == other and list(one) == [case for cases in PROGRAMS.values() for case in cases]
    print(f"\n{len(one)} programs agree.")
