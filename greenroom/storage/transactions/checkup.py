"""What `greenroom check` says of the stored versions of functions."""

from collections import defaultdict
from collections.abc import Iterator

import msgspec

from greenroom.runtime.transactions.functions import Definition
from greenroom.runtime.transactions.pitfalls import pitfalls
from greenroom.storage.engine.database import Reader
from greenroom.storage.engine.findings import Finding
from greenroom.storage.engine.statements import Statements

SQL = Statements("transactions/checkup")

PAGE_ROWS = 200


async def about_versions(reader: Reader) -> list[Finding]:
    """One warning for each function and remark, with the versions to which it applies."""
    versions: dict[tuple[str, str, str], list[str]] = defaultdict(list)
    after = {"workspace_id": "", "function_id": "", "version": 0}
    while rows := await reader.rows(SQL.versions(**after, limit=PAGE_ROWS)):
        for *_, version, workspace, name, live_version, stored in rows:
            for verdict, cure in _remarks(msgspec.json.decode(stored, type=Definition)):
                label = f"{version} (live)" if version == live_version else str(version)
                versions[f"{workspace}/{name}", verdict, cure].append(label)
        after = {column: rows[-1][column] for column in after}
    return [
        Finding("functions", f"{function}, version {', '.join(labels)}: {verdict}", "warning", cure)
        for (function, verdict, cure), labels in sorted(versions.items())
    ] or [Finding("functions", "none would be refused, or is closed to persons by default")]


def _remarks(version: Definition) -> Iterator[tuple[str, str]]:
    is_deliberate = version.runs_as == "backend" or version.callers is not None
    for error in pitfalls(version, states_runs_as=is_deliberate):
        if error.field == "runs_as":
            doubt = "If this version does state it, all is well. What is stored does not tell."
            yield "would be refused, unless it stated runs_as", f"{error.message} {doubt}"
        else:
            yield "would be refused", error.message
    if version.callers is None and not version.internal and "persons" not in version.admitted:
        yield (
            "closed to persons",
            'If visitors are meant to call it, add callers = ["backend", "persons"]. If not, '
            'callers = ["backend"] says so.',
        )
