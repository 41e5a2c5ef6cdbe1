"""The process of the `greenroom` command."""

import gc
from typing import TYPE_CHECKING

from greenroom.cli import main
from greenroom.cli.collector import collect_rarely

if TYPE_CHECKING:
    from greenroom.actors.environment import Environment


def run(environment: "Environment | None" = None) -> None:
    """A test may give the environment of `greenroom serve` with one worker."""
    collect_rarely()
    try:
        main(prog_name="greenroom", obj=environment)
    finally:
        # Otherwise Python searches every loaded module for garbage as it exits, which takes a
        # third of a short command's time.
        gc.freeze()


if __name__ == "__main__":
    run()
