"""`greenroom secret-key`: the key under which a database's secrets are encrypted."""

from collections.abc import Awaitable, Callable
from typing import TYPE_CHECKING, TypeVar

import click

from greenroom.cli.options import database_option

if TYPE_CHECKING:
    from greenroom.runtime.effects.secrets import Secrets
    from greenroom.storage.engine.database import Database

T = TypeVar("T")


@click.group("secret-key")
def secret_key() -> None:
    """Make or change GREENROOM_SECRET_KEY, which encrypts secrets."""


@secret_key.command()
def new() -> None:
    """Print a new key."""
    from greenroom.runtime.effects.secrets import new_secret_key

    click.echo(new_secret_key())


@secret_key.command()
@database_option
def rotate(database: str) -> None:
    """Encrypt the stored secrets under a new key.

    First restart every server with GREENROOM_SECRET_KEY=NEW,OLD. Then run this with the same value.
    It also encrypts the signing secrets that webhooks got while the server had no key.
    """
    from greenroom.storage.effects.secrets import rotate_key

    if count := _on_database(database, rotate_key):
        click.echo(f"Encrypted {count} secret{'s' * (count > 1)} under the first key.")
        click.echo("Servers need that key alone. Keep any older one for earlier backups.")
    else:
        click.echo("No secret is under another key than the first, so nothing was changed.")


@secret_key.command()
@database_option
@click.confirmation_option(prompt="Delete the stored secrets of every workspace?")
def discard(database: str) -> None:
    """Delete the secrets whose key is lost, so that servers can start."""
    from greenroom.storage.effects.secrets import discard_secrets

    places = _on_database(database, discard_secrets)
    for workspace_id, kind, name in places:
        done = "Disabled" if kind == "webhook" else "Deleted"
        click.echo(f"{done} the {kind} {name} of {workspace_id}.")
    advice = "Deploy the projects again. Then give those webhooks new secrets, and enable them."
    click.echo(advice if places else "The database has no secrets.")


def _on_database(url: str, change: "Callable[[Database, Secrets], Awaitable[T]]") -> T:
    import trio

    from greenroom.actors.environment import Environment, secrets_in_environment
    from greenroom.storage.engine.opening import open_database, require_existing

    async def run() -> T:
        environment, secrets = Environment(), secrets_in_environment()
        async with open_database(url, environment.storage, environment.threads) as database:
            return await change(database, secrets)

    require_existing(url)
    return trio.run(run)
