"""Text from a function or its callers, on its way to a terminal."""

import re
from collections.abc import Mapping

import click

_CONTROL = re.compile("[\x00-\x08\x0a-\x1f\x7f-\x9f]")


def harmless(line: str) -> str:
    """With control characters spelt out, since a terminal would obey them."""
    return _CONTROL.sub(lambda found: f"\\x{ord(found[0]):02x}", line)


def echo_parts(parts: Mapping[str, str | None], *, err: bool = False) -> None:
    """Each under its title. An empty one is left out."""
    for title, text in parts.items():
        for number, line in enumerate((text or "").splitlines()):
            heading = click.style(f"{'' if number else title:16}", bold=True)
            click.echo(heading + harmless(line), err=err)
