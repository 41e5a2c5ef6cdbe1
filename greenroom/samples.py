"""A project's sample data, which only `greenroom dev` and tests load."""

from collections.abc import AsyncIterator, Iterator
from itertools import islice
from typing import Any

import trio

from greenroom.actors.handle import Handle
from greenroom.loading import ReadOptions, check_file
from greenroom.manifests.projects import Project
from greenroom.manifests.toml_files import place_of
from greenroom.runtime.documents import JsonObject
from greenroom.runtime.errors import GreenroomError, invalid

BATCH = 200


async def load_samples(admin: Handle, project: Project) -> AsyncIterator[tuple[str, int]]:
    """Into the datastores that are empty. It gives each one's name and number of records."""
    for name in project.samples:
        try:
            count = await _load(admin, project, name)
        except GreenroomError as error:
            field = f"datastores.{name}.sample"
            place = await trio.to_thread.run_sync(place_of, project.file, field)
            advice = "\nA sample takes such an option too: --date-format is date_format."
            message = f"{place}: {error}{advice if ' --' in error.message else ''}"
            raise GreenroomError(error.code, message, field=field) from None
        if count:
            yield name, count


async def _load(admin: Handle, project: Project, name: str) -> int:
    options: dict[str, Any] = dict(project.samples[name])
    file, limits = project.path(options.pop("file")), admin._core.limits
    try:
        datastore = await admin.datastores.get(name)
    except GreenroomError as error:
        if error.code != "not_found":
            raise
        advice = "Correct the name, or give the table a `schema` to define a datastore here."
        raise invalid(None, f"The app has no datastore {name!r}. {advice}") from None
    if (await admin.records.list(name, limit=1)).data:
        return 0
    records = await trio.to_thread.run_sync(
        check_file, file, datastore, ReadOptions(**options), limits
    )

    def next_puts(rest: Iterator[tuple[str, JsonObject]]) -> list[Any]:
        some = islice(rest, min(BATCH, limits.operations))
        return [{"op": "put", "datastore": name, "key": key, "data": data} for key, data in some]

    with records:
        rest = iter(records)
        while puts := await trio.to_thread.run_sync(next_puts, rest):
            await _put_all(admin, puts)
        return len(records)


async def _put_all(admin: Handle, puts: list[Any]) -> None:
    """In halves, if they are too much work for one batch."""
    try:
        await admin.datastores.batch(puts)
    except GreenroomError as error:
        if error.field != "operations" or len(puts) == 1:
            raise
        await _put_all(admin, puts[: len(puts) // 2])
        await _put_all(admin, puts[len(puts) // 2 :])
