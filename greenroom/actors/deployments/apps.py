"""Learning an app's functions and datastores, by loading it in the sandbox."""

import hashlib

from greenroom.actors.core import Core
from greenroom.app.serving import DESCRIBE
from greenroom.runtime.apps.description import AppContents, contents_of
from greenroom.runtime.errors import GreenroomError, invalid
from greenroom.runtime.limits import MIB
from greenroom.runtime.runs import Budget
from greenroom.runtime.transactions.functions import SOURCE_MEMORY
from greenroom.runtime.transactions.programs import app_ref
from greenroom.runtime.transactions.sources import SourceFields, pack_source

DESCRIPTION_BYTES = 4 * MIB


async def load_app(
    core: Core, workspace_id: str, source: SourceFields
) -> tuple[AppContents, bytes]:
    """Also gives the source as it is stored."""
    limits = core.limits
    if source["language"] != "python":
        raise invalid("app", "An app is written in python.")
    memory = min(limits.memory_bytes * SOURCE_MEMORY, limits.max_memory_bytes)
    try:
        code = await core.checkers.run(pack_source, source, limits, "app")
        ref = app_ref(await core.checkers.run(lambda: hashlib.sha256(code).hexdigest()), memory)
        program = await core.programs.admit(workspace_id, ref, code)
    except GreenroomError as error:
        raise error.on(error.field and "app") from None
    budget = Budget(limits.fuel, memory, DESCRIPTION_BYTES, limits.run_ms / 1000)
    run = await core.checkers.run(program.run, DESCRIBE, budget)
    if run.failure:
        raise invalid("app", f"The app could not describe itself. {run.failure.text}")
    return await core.checkers.run(contents_of, run.output, source, code, limits), code
