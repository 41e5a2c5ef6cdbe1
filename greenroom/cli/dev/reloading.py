"""Deploying a project whenever one of its files is saved."""

import subprocess
from contextlib import aclosing, suppress
from functools import partial
from pathlib import Path

import trio
from watchfiles import Change, DefaultFilter, awatch

from greenroom.actors.handle import Handle
from greenroom.cli.authoring.deployments import account_of
from greenroom.cli.dev.console import Console
from greenroom.manifests.projects import Project, read_project
from greenroom.manifests.toml_files import read_toml
from greenroom.runtime.documents import JsonObject
from greenroom.runtime.errors import GreenroomError, invalid
from greenroom.samples import load_samples
from greenroom.storage.engine.waiting import background

QUIET_MS = 20  # An editor saves in several steps, and git writes many files. They are one change.
GATHERING_MS = 200  # At most, since under load the database's file is never quiet.
BUILD_SECONDS = 600
SILENT_SECONDS = 5

_UNWATCHED = DefaultFilter(ignore_dirs=[*DefaultFilter.ignore_dirs, ".greenroom", "target", "venv"])


class Reloader:
    def __init__(self, file: Path, admin: Handle, console: Console, *, prune: bool) -> None:
        self.has_tried = trio.Event()
        self._file = file
        self._admin = admin
        self._console = console
        self._prune = prune
        self._folders = {file.parent.resolve()}
        self._live: JsonObject | None = None
        self._mistake: str | None = None

    async def run(self) -> None:
        while True:
            await self._watch({folder for folder in self._folders if folder.is_dir()})

    async def _watch(self, folders: set[Path]) -> None:
        """Until the project reaches into other folders."""

        def matters(change: Change, path: str) -> bool:
            # From the folder on, since the project itself may lie in one called `target`.
            inside = (Path(path).relative_to(f) for f in folders if Path(path).is_relative_to(f))
            return any(_UNWATCHED(change, str(each)) for each in inside)

        known, has_begun = set(self._folders), False
        saves = awatch(
            *folders,
            watch_filter=matters,
            step=QUIET_MS,
            debounce=GATHERING_MS,
            rust_timeout=GATHERING_MS,
            yield_on_timeout=True,
            ignore_permission_denied=True,
        )
        async with aclosing(saves):
            async for changes in saves:
                # The first deploy waits until it is watching, so that no save falls in between.
                if changes or not has_begun:
                    async with background() as nursery:
                        nursery.start_soon(self._explain_the_wait)
                        await self._reload()
                has_begun = True
                self.has_tried.set()
                if self._folders != known:
                    return

    async def _explain_the_wait(self) -> None:
        await trio.sleep(SILENT_SECONDS)
        self._console.say("Still building and deploying...")

    async def _reload(self) -> None:
        """It says nothing twice, or its own output, sent to a file here, would keep it going."""
        try:
            read = partial(read_project, self._file, before_reading=self._prepare)
            project = await trio.to_thread.run_sync(read, abandon_on_cancel=True)
            self._include(*project.files)
            if project.fields != self._live or self._mistake:
                await self._deploy(project)
        except (GreenroomError, OSError) as error:
            serving = "The last good version goes on serving." if self._live else ""
            return self._complain(f"{error}\n{serving}".strip())
        try:
            async for name, count in load_samples(self._admin, project):
                self._console.say(
                    f"Loaded {count:,} sample record{'s' * (count != 1)} into {name}."
                )
        except GreenroomError as error:
            return self._complain(str(error))
        if self._mistake:
            self._console.say("The mistake is mended.", "green")
        self._mistake = None
        return None

    async def _deploy(self, project: Project) -> None:
        with project.placing_refusals():
            done = await self._admin.deployments.apply(**project.fields, prune=self._prune)
        if done.changes or self._live is None:
            self._console.say(account_of(done, is_brief=True))
        self._live = project.fields

    def _complain(self, mistake: str) -> None:
        if mistake != self._mistake:
            self._console.say(mistake, "red")
        self._mistake = mistake

    def _prepare(self, manifest: Path) -> None:
        """On a thread. It builds a module, and notes where the function's files lie."""
        fields: JsonObject = {}
        with suppress(GreenroomError):  # Reading it will say what is wrong.
            fields = read_toml(manifest)
        include = fields.get("include")
        named = [
            fields.get("source"),
            fields.get("module"),
            *(include if type(include) is list else ()),
        ]
        paths = (manifest.parent / each.replace("\\", "/") for each in named if type(each) is str)
        self._include(manifest, *paths)
        if fields and "source" not in fields and (manifest.parent / "Makefile").is_file():
            _make(manifest.parent)

    def _include(self, *paths: Path) -> None:
        for path in map(Path.resolve, paths):
            folder = path if path.is_dir() else path.parent
            if folder.is_dir() and not any(map(folder.is_relative_to, self._folders)):
                self._folders = self._folders | {folder}


def _make(folder: Path) -> None:
    try:
        made = subprocess.run(
            ["make", "-s"],
            cwd=folder,
            stdin=subprocess.DEVNULL,
            stdout=subprocess.PIPE,
            stderr=subprocess.STDOUT,
            timeout=BUILD_SECONDS,
        )
    except FileNotFoundError:
        raise invalid(None, f"{folder} has a Makefile. Install make.") from None
    except subprocess.TimeoutExpired:
        raise invalid(None, f"{folder}: make took more than {BUILD_SECONDS} s.") from None
    if made.returncode:
        raise invalid(
            None, f"{folder}: make failed.\n{made.stdout.decode(errors='replace').strip()}"
        )
