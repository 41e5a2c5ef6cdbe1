"""A backend of typed Python functions. Write them with `greenroom.app`, and `connect` to call."""

import os
from importlib import import_module
from typing import TYPE_CHECKING, Any

from greenroom.runtime.errors import GreenroomError

if TYPE_CHECKING:
    from greenroom.actors.handle import Handle
    from greenroom.actors.runtime import Runtime, open_runtime
    from greenroom.app import Refuse
    from greenroom.client import AsyncClient, Client, connect, connect_async
    from greenroom.manifests import read_manifest
    from greenroom.runtime.apps.results import RunFailed
    from greenroom.runtime.paging import Page
    from greenroom.runtime.records import Record
    from greenroom.runtime.transactions.tools import ToolCall
    from greenroom.sandbox.interpreters.python_guest.call import Call

__all__ = [
    "AsyncClient",
    "Call",
    "Client",
    "GreenroomError",
    "Handle",
    "Page",
    "Record",
    "Refuse",
    "RunFailed",
    "Runtime",
    "ToolCall",
    "connect",
    "connect_async",
    "open_runtime",
    "read_manifest",
]

# ONNX Runtime would report its use to Microsoft. It reads this once, when it is imported, which
# the host's program may do before any search does.
os.environ.setdefault("ORT_DISABLE_TELEMETRY", "1")

# Imported on first use, so that the command line starts at once.
_HOMES = {
    "AsyncClient": "greenroom.client",
    "Call": "greenroom.sandbox.interpreters.python_guest.call",
    "Client": "greenroom.client",
    "Handle": "greenroom.actors.handle",
    "Page": "greenroom.runtime.paging",
    "Record": "greenroom.runtime.transactions.datastores",
    "Refuse": "greenroom.app",
    "RunFailed": "greenroom.runtime.apps.results",
    "Runtime": "greenroom.actors.runtime",
    "ToolCall": "greenroom.runtime.transactions.tools",
    "connect": "greenroom.client",
    "connect_async": "greenroom.client",
    "open_runtime": "greenroom.actors.runtime",
    "read_manifest": "greenroom.manifests",
}

if not TYPE_CHECKING:

    def __getattr__(name: str) -> Any:
        if name == "http":
            return import_module("greenroom.http")
        if name not in _HOMES:
            raise AttributeError(f"module 'greenroom' has no attribute {name!r}")
        return getattr(import_module(_HOMES[name]), name)
