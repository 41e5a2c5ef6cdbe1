"""Learning an app's functions and datastores in the sandbox, and storing an app to be tried."""

import hashlib

from greenroom.actors.core import Core
from greenroom.app.serving import DESCRIBE
from greenroom.runtime.access.callers import Caller
from greenroom.runtime.apps.description import contents_of
from greenroom.runtime.deployments.planning import plan_trial
from greenroom.runtime.deployments.projects import AppContents, Deployment
from greenroom.runtime.errors import GreenroomError, invalid
from greenroom.runtime.keys import DefinitionKey
from greenroom.runtime.limits import MIB
from greenroom.runtime.runs import Budget
from greenroom.runtime.transactions.functions import SOURCE_MEMORY
from greenroom.runtime.transactions.programs import app_ref
from greenroom.runtime.transactions.sources import SourceFields, pack_source
from greenroom.storage.deployments.catalog import catalog_versions, load_catalog
from greenroom.storage.engine import locks
from greenroom.storage.transactions.definitions import add_version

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


async def store_for_trial(
    core: Core, admin: Caller, app: AppContents, code: bytes, *, only_plan: bool
) -> Deployment:
    """Gives each of its functions that exists a version that is not live, for `replay` to run."""
    workspace_id = admin.workspace_id
    names = [locks.definition(workspace_id, "function", name) for name in app.functions]
    wanted = dict.fromkeys([locks.catalog(workspace_id), *names], True)
    async with core.database.transaction(wanted) as transaction:
        versions = await catalog_versions(transaction, workspace_id)
        before = await load_catalog(transaction, workspace_id, versions)
        steps, warnings = await core.checkers.run(plan_trial, before, app, core.clock.now_ms())
        added = [step.after for step in steps if step.after and not only_plan]
        for function in added:
            await add_version(transaction, admin, function, code if function is added[0] else None)
    for function in added:
        core.definitions.forget(workspace_id, DefinitionKey("function", function.name))
    return Deployment(not only_plan, [step.change for step in steps], [], warnings)
