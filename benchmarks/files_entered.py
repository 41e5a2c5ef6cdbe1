"""How many of Greenroom's files one embedded checkout enters, here and in the last release.

python benchmarks/files_entered.py [--sqlite] [--names]
"""

import argparse
from contextlib import nullcontext

import trio
from contenders import in_own_process
from release import LAST_RELEASE, TODAY, released
from rig import Cluster


async def main(options):
    with nullcontext() if options.sqlite else Cluster() as cluster, released() as release:
        for title, tree in (("Greenroom", TODAY), (f"Release {LAST_RELEASE}", release)):
            files = await in_own_process(cluster, tree, workload="files_entered", count=20)
            print(f"{title}: {len(files)} files", flush=True)
            if options.names:
                print(*(f"  {name}" for name in files), sep="\n")


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("--sqlite", action="store_true", help="in place of PostgreSQL")
    parser.add_argument("--names", action="store_true", help="list the files")
    trio.run(main, parser.parse_args())
