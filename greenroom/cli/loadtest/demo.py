"""`greenroom demo`."""

import tempfile
from collections.abc import Sequence

import trio
from rich.console import Console

from greenroom.actors.runtime import open_runtime
from greenroom.cli.loadtest.books import check_books
from greenroom.cli.loadtest.race import Attempt, Race, run_race, stocked
from greenroom.cli.loadtest.shops import remote_shop
from greenroom.cli.loadtest.summary import show, summarise
from greenroom.http import create_app
from greenroom.http.server import listen, serve, url_of

_MARKS = {"placed": "[green]#[/]", "sold_out": "[dim].[/]"}


async def run_demo(buyers: int, stock: int) -> bool:
    console = Console(highlight=False)
    race = Race(checkouts=buyers, concurrency=buyers, skus=1, stock=stock, prefix="")
    stop = trio.Event()
    with tempfile.TemporaryDirectory() as folder, listen("127.0.0.1:0") as listening:
        url = url_of(listening)
        async with (
            open_runtime(f"sqlite:///{folder}/demo.db") as runtime,
            trio.open_nursery() as nursery,
        ):
            nursery.start_soon(serve, create_app(runtime), listening, stop)
            console.print(f"Started a server at {url}, on a scratch database.")
            async with (
                remote_shop(url, (await runtime.init()).api_key) as shop,
                stocked(shop, race),
            ):
                console.print("Registered the checkout: Rust, compiled to WebAssembly.")
                console.print(f"[bold]{buyers} buyers race for {stock} mugs,[/] all at once.\n")
                attempts = await run_race(shop, race, progress=lambda _: None)
                books = await check_books(shop, race, attempts)
            stop.set()
    _show_buyers(console, attempts)
    summary = summarise(attempts, books)
    show(console, summary, books)
    return summary.books_balance and not summary.failed


def _show_buyers(console: Console, attempts: Sequence[Attempt]) -> None:
    marks = [_MARKS.get(attempt.outcome, "[red]x[/]") for attempt in sorted(attempts)]
    for start in range(0, len(marks), 50):
        console.print("  " + "".join(marks[start : start + 50]))
    console.print(f"  {_MARKS['placed']} got a mug   {_MARKS['sold_out']} was told sold out\n")
