"""The process of the `greenroom` command."""

import gc

from greenroom.cli import main
from greenroom.cli.collector import collect_rarely


def run() -> None:
    collect_rarely()
    try:
        main(prog_name="greenroom")
    finally:
        # Otherwise Python searches every loaded module for garbage as it exits, which takes a
        # third of a short command's time.
        gc.freeze()


if __name__ == "__main__":
    run()
