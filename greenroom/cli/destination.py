"""Where a command writes a file."""

import os
import sys
import tempfile
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import IO

import click


@contextmanager
def destination(path: Path) -> Iterator[IO[bytes]]:
    """A file takes the place of an earlier one only once it is whole and on disk."""
    if str(path) == "-":
        yield sys.stdout.buffer
        sys.stdout.buffer.flush()
    elif path.exists() and not path.is_file():  # A pipe or a device, which must not be replaced.
        with path.open("wb") as stream:
            yield stream
    else:
        path = path.resolve()
        try:
            descriptor, draft = tempfile.mkstemp(".partial", f"{path.name}.", path.parent)
        except OSError as error:
            raise click.ClickException(f"Cannot write {path}: {error.strerror}.") from None
        try:
            with os.fdopen(descriptor, "wb") as file:
                yield file
                file.flush()
                os.fsync(descriptor)
            Path(draft).replace(path)
        finally:
            Path(draft).unlink(missing_ok=True)
