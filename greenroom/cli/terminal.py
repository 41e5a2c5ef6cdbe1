"""Text from a function or its callers, on its way to a terminal."""

import re
from collections.abc import Mapping

import click

# The last two ranges change the direction of the text that follows.
_CONTROL = re.compile(r"[\x00-\x08\x0a-\x1f\x7f-\x9f\u202a-\u202e\u2066-\u2069]")


def harmless(line: str) -> str:
    """With control characters spelt out, since a terminal would obey them."""
    return _CONTROL.sub(lambda found: ascii(found[0])[1:-1], line)


def echo_parts(parts: Mapping[str, str | None], *, err: bool = False) -> None:
    """Each under its title. An empty one is left out."""
    for title, text in parts.items():
        for number, line in enumerate((text or "").splitlines()):
            heading = click.style(f"{'' if number else title:16}", bold=True)
            click.echo(heading + harmless(line), err=err)
