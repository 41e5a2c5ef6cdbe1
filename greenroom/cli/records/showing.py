"""What `load` and `dump` both tell their user."""

from rich.console import Console
from rich.progress import BarColumn, Progress, TaskProgressColumn, TimeRemainingColumn

from greenroom.client import Client
from greenroom.runtime.documents import printable
from greenroom.runtime.errors import GreenroomError
from greenroom.runtime.transactions.datastores import Datastore


def progress_bar(*, wanted: bool = True) -> Progress:
    """Only on a terminal, and gone afterwards."""
    console = Console(stderr=True)
    return Progress(
        "{task.description}",
        BarColumn(),
        TaskProgressColumn(text_format_no_percentage="{task.completed:,}"),
        TimeRemainingColumn(),
        console=console,
        transient=True,
        redirect_stdout=False,
        refresh_per_second=4,
        disable=not (wanted and console.is_terminal),
    )


def records(count: int) -> str:
    return f"{count:,} record{'s' * (count != 1)}"


def named_datastore(shop: Client, name: str) -> Datastore:
    try:
        return shop.datastores.get(name)
    except GreenroomError as error:
        if error.code != "not_found":
            raise
        message = f"The server has no datastore {printable(name)!r} that this key may read."
        raise GreenroomError("not_found", message) from None
