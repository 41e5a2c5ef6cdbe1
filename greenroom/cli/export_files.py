"""The files and the progress of `export` and `import`."""

import os
import time
from collections.abc import Mapping
from typing import IO

import click
import trio

from greenroom.actors.runtime import open_without_models
from greenroom.cli.terminal import harmless
from greenroom.runtime.export.lines import Transfer
from greenroom.storage.export.writing import PIECE_BYTES


class _Progress:
    def __init__(self, verb: str) -> None:
        self._verb = verb
        self._lines = self._bytes = 0
        self._shown_at = time.monotonic()

    def advance(self, piece: bytes) -> None:
        self._lines += piece.count(b"\n")
        self._bytes += len(piece)
        if time.monotonic() - self._shown_at >= 1:
            self._shown_at = time.monotonic()
            click.echo(f"{self._verb} {self._lines:,} lines, {self._bytes / 1e6:.1f} MB", err=True)


class _Pieces:
    def __init__(self, file: IO[bytes]) -> None:
        self._descriptor = file.fileno()
        self._progress = _Progress("Read")

    def __aiter__(self) -> "_Pieces":
        return self

    async def __anext__(self) -> bytes:
        # Abandoned on Ctrl-C, since a pipe can stay silent for ever.
        piece = await trio.to_thread.run_sync(
            os.read, self._descriptor, PIECE_BYTES, abandon_on_cancel=True
        )
        if not piece:
            raise StopAsyncIteration
        self._progress.advance(piece)
        return piece


async def run_export(database: str, workspace: str, output: IO[bytes]) -> Transfer:
    progress = _Progress("Wrote")

    async def send(piece: bytes) -> None:
        await trio.to_thread.run_sync(output.write, piece)
        progress.advance(piece)

    async with open_without_models(database) as runtime:
        return await runtime.export_workspace(workspace, send)


async def run_import(
    database: str,
    workspace: str,
    file: IO[bytes],
    limits: Mapping[str, int],
    keep_approvals: bool,
    without_timers: bool,
) -> Transfer:
    async with open_without_models(database, limits) as runtime:
        pieces = _Pieces(file)
        transfer = await runtime.import_workspace(
            workspace, pieces, keep_approvals=keep_approvals, without_timers=without_timers
        )
        if await runtime.accounts.awaits_init():
            click.echo("Run `greenroom init` on this database for a login and keys.", err=True)
        return transfer


def report(done: str, transfer: Transfer) -> None:
    click.echo(f"{done} {transfer.workspace_id}: {_listed(transfer.counts)}.", err=True)
    if any(transfer.timers.values()):
        click.echo(f"These will now run: {_listed(transfer.timers)}.", err=True)
    if transfer.left_out:
        left_out = _listed(transfer.left_out)
        click.echo(f"The file was made with a key, and so lacks: {left_out}.", err=True)
    if transfer.not_brought:
        in_words = {kind.replace("_", " "): n for kind, n in transfer.not_brought.items()}
        click.echo(f"Not brought along: {harmless(_listed(in_words))}.", err=True)
    if any(kind.startswith("approval_of_") for kind in transfer.not_brought):
        advice = "If you trust the file, import it into a new workspace with --keep-approvals."
        click.echo(f"What a person had approved is unverified again. {advice}", err=True)
    if transfer.for_review:
        click.echo(f"These now wait for review: {_listed(transfer.for_review)}.", err=True)
    if transfer.withheld:
        click.echo(f"Until then, agents are not served: {_listed(transfer.withheld)}.", err=True)
    click.echo("No export holds keys, tokens, the audit, usage or idempotent answers.", err=True)


def _listed(counts: Mapping[str, int]) -> str:
    return ", ".join(f"{type} {count:,}" for type, count in counts.items()) or "nothing"
