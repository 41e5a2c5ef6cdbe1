"""Commands that race checkouts."""

import signal
from pathlib import Path
from typing import Any

import click

from greenroom.cli.options import (
    json_option,
    key_option,
    limit_option,
    one_of_url_and_database,
    option,
)

_POSITIVE = click.IntRange(min=1)


@click.command()
@option("--buyers", default=200, type=click.IntRange(1, 900), help="How many race.")
@option("--stock", default=50, type=click.IntRange(min=0), help="How many mugs there are.")
def demo(buyers: int, stock: int) -> None:
    """Race buyers for scarce stock over HTTP, on a scratch database."""
    import trio

    from greenroom.cli.loadtest.demo import run_demo

    raise SystemExit(0 if trio.run(run_demo, buyers, stock) else 1)


@click.command()
@option("--url", help="A server to load. Otherwise the runtime runs in this process.")
@key_option
@option("--database", metavar="URL", help="Its database.  [default: a scratch SQLite file]")
@limit_option
@option("--checkouts", default=10_000, type=_POSITIVE, help="How many in all.")
@option("--concurrency", default=64, type=_POSITIVE, help="How many at once.")
@option("--skus", default=1, type=_POSITIVE, help="Products; 1 is the hot case.")
@option("--stock", type=click.IntRange(min=0), help="Of each product.  [default: enough]")
@option("--rate", type=click.FloatRange(min=0.001), help="Send this many a second, come what may.")
@json_option
@option("--report", type=click.Path(dir_okay=False, path_type=Path), help="Write an HTML report.")
def loadtest(url: str | None, database: str | None, **given: Any) -> None:
    """Race checkouts, then check the books. With --url, the limits are the server's."""
    import trio

    from greenroom.cli.loadtest.loadtest import run_loadtest

    # As Ctrl-C does, so that the race's datastores are removed.
    signal.signal(signal.SIGTERM, lambda *_: signal.raise_signal(signal.SIGINT))
    url, database = one_of_url_and_database(url, database)
    raise SystemExit(0 if trio.run(lambda: run_loadtest(url, database, **given)) else 1)


COMMANDS = [demo, loadtest]
