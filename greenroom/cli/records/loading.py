"""`greenroom load`: check the whole file, and then write it."""

import stat
import sys
from contextlib import nullcontext
from pathlib import Path

import click

from greenroom.cli.records.showing import named_datastore, progress_bar, records
from greenroom.cli.records.writing import Writer
from greenroom.cli.terminal import harmless
from greenroom.client import Client
from greenroom.loading import CheckedRecords, FaultyFile, ReadOptions, check_stream
from greenroom.runtime.errors import GreenroomError
from greenroom.runtime.limits import Limits
from greenroom.runtime.transactions.datastores import Datastore


def load_file(
    shop: Client,
    name: str,
    file: Path,
    options: ReadOptions,
    limits: Limits,
    *,
    dry_run: bool,
    if_absent: bool,
) -> None:
    datastore = named_datastore(shop, name)
    with _checked(file, datastore, options, limits) as checked:
        for note in checked.notes:
            click.echo(note, err=True)
        if dry_run:
            click.echo(f"Checked {records(len(checked))} for {name}. Nothing was written.")
            return
        writer = Writer(shop, datastore, limits, if_absent=if_absent)
        try:
            with progress_bar() as bar:
                task = bar.add_task("Writing", total=len(checked))
                writer.write(checked, lambda count: bar.advance(task, count))
        except (GreenroomError, KeyboardInterrupt) as stop:
            written = writer.tally["new"] + writer.tally["replaced"]
            raise click.ClickException(
                f"{harmless(str(stop)) or 'Interrupted.'}\n"
                f"{written:,} of {records(len(checked))} are known to be written. To go on, run "
                "it again: with --if-absent, records that exist are left alone."
            ) from None
    tally = writer.tally
    others = "left alone" if if_absent else "replaced"
    click.echo(
        f"Loaded {records(tally['new'] + tally['replaced'])} into {name}: "
        f"{tally['new']:,} new, {tally[others]:,} {others}."
    )


def _checked(
    file: Path, datastore: Datastore, options: ReadOptions, limits: Limits
) -> CheckedRecords:
    is_input = str(file) == "-"
    try:
        opened = nullcontext(sys.stdin.buffer) if is_input else file.open("rb")
    except OSError as error:
        raise click.ClickException(f"Cannot read {file}: {error.strerror}.") from None
    with opened as stream, progress_bar() as bar:
        task = bar.add_task("Checking", total=None)
        if not is_input and stat.S_ISREG((status := file.stat()).st_mode):
            stream = bar.wrap_file(stream, status.st_size, task_id=task)
        try:
            name = "The input" if is_input else str(file)
            return check_stream(stream, name, datastore, options, limits)
        except FaultyFile as faults:
            raise click.ClickException("\n".join(map(harmless, faults.lines))) from None
