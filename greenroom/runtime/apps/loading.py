"""The steps from an app's source to its contents, for the server and for `greenroom run`.

Between the two, each of them loads the program in its own way. Both steps can take a while.
"""

import hashlib

from greenroom.app.serving import DESCRIBE
from greenroom.runtime.apps.description import contents_of
from greenroom.runtime.deployments.projects import AppContents
from greenroom.runtime.errors import invalid
from greenroom.runtime.limits import MIB, Limits
from greenroom.runtime.runs import Budget, Program
from greenroom.runtime.transactions.functions import SOURCE_MEMORY
from greenroom.runtime.transactions.programs import ModuleRef, app_ref
from greenroom.runtime.transactions.sources import SourceFields, pack_source

DESCRIPTION_BYTES = 4 * MIB


def pack_app(source: SourceFields, limits: Limits) -> tuple[ModuleRef, bytes]:
    """What its program is loaded from."""
    if source["language"] != "python":
        raise invalid("app", "An app is written in python.")
    code = pack_source(source, limits, "app")
    return app_ref(hashlib.sha256(code).hexdigest(), _memory(limits)), code


def describe_app(
    program: Program, source: SourceFields, code: bytes, limits: Limits
) -> AppContents:
    budget = Budget(limits.fuel, _memory(limits), DESCRIPTION_BYTES, limits.run_ms / 1000)
    if (run := program.run(DESCRIBE, budget)).failure:
        raise invalid("app", f"The app could not describe itself. {run.failure.text}")
    return contents_of(run.output, source, code, limits)


def _memory(limits: Limits) -> int:
    return min(limits.memory_bytes * SOURCE_MEMORY, limits.max_memory_bytes)
