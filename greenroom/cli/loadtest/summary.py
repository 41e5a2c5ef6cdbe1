"""A race in figures."""

import math
from collections import Counter
from collections.abc import Mapping, Sequence

from msgspec import Struct
from rich.console import Console
from rich.table import Table

from greenroom.cli.loadtest.race import Attempt

PERCENTILES = {"p50": 0.5, "p95": 0.95, "p99": 0.99, "max": 1.0}


class Summary(Struct, frozen=True):
    placed: int
    sold_out: int
    failed: dict[str, int]
    seconds: float
    checkouts_per_second: float
    latency_ms: dict[str, float] | None  # None if no call was served.
    runs_per_call: float
    books_balance: bool

    @property
    def served(self) -> int:
        return self.placed + self.sold_out


def latencies_ms(attempts: Sequence[Attempt]) -> dict[str, float] | None:
    ordered = sorted(attempt.ended - attempt.due for attempt in filter(is_served, attempts))
    if not ordered:
        return None
    return {
        name: round(1000 * ordered[math.ceil(share * len(ordered)) - 1], 2)
        for name, share in PERCENTILES.items()
    }


def is_served(attempt: Attempt) -> bool:
    """Failures do not count towards throughput or latency: refusing is quicker than serving."""
    return attempt.outcome in ("placed", "sold_out")


def summarise(attempts: Sequence[Attempt], books: Mapping[str, bool]) -> Summary:
    outcomes = Counter(attempt.outcome for attempt in attempts)
    seconds = attempts[-1].ended
    ran = [attempt.runs for attempt in attempts if attempt.runs]
    return Summary(
        placed=outcomes.pop("placed", 0),
        sold_out=outcomes.pop("sold_out", 0),
        failed=dict(outcomes),
        seconds=round(seconds, 3),
        checkouts_per_second=round(sum(map(is_served, attempts)) / seconds, 1),
        latency_ms=latencies_ms(attempts),
        runs_per_call=round(sum(ran) / len(ran), 3) if ran else 0.0,
        books_balance=all(books.values()),
    )


def _failures(summary: Summary) -> str:
    return ", ".join(f"{count:,} {code}" for code, count in summary.failed.items())


def warning(summary: Summary) -> str | None:
    """What a reader must know before trusting the figures."""
    if not (failed := sum(summary.failed.values())):
        return None
    if not summary.served:
        return f"All {failed:,} calls failed ({_failures(summary)}), so nothing was measured."
    return (
        f"{failed:,} of {failed + summary.served:,} calls failed ({_failures(summary)}). "
        f"Throughput and latency are those of the other {summary.served:,}."
    )


def shows_books(summary: Summary) -> bool:
    """Books in which nothing was entered balance, and that proves nothing."""
    return summary.served > 0 or not summary.books_balance


def figures(summary: Summary) -> dict[str, str]:
    latency = ", ".join(f"{name} {ms:,.1f}" for name, ms in (summary.latency_ms or {}).items())
    return {
        "Orders placed": f"{summary.placed:,}",
        "Told sold out": f"{summary.sold_out:,}",
        "Failed calls": _failures(summary) or "0",
        "Checkouts a second": f"{summary.checkouts_per_second:,.0f} over {summary.seconds:.2f} s",
        "Latency in ms": latency or "no call was served",
        "Module runs per call": f"{summary.runs_per_call:.2f}",
    }


def show(console: Console, summary: Summary, books: Mapping[str, bool]) -> None:
    table = Table(show_header=False, box=None, padding=(0, 2))
    for name, figure in figures(summary).items():
        table.add_row(name, f"[bold]{figure}")
    console.print(table, "")
    if shows_books(summary):
        for rule, holds in books.items():
            console.print(f"  {'[green]ok[/]    ' if holds else '[red]BROKEN[/]'} {rule}")
        verdict = "balance" if summary.books_balance else "do not balance"
        console.print(f"\n[bold]The books {verdict}.")
    show_warning(console, summary)


def show_warning(console: Console, summary: Summary) -> None:
    if text := warning(summary):
        console.print(text, style="bold red", markup=False)
