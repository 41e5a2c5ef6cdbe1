"""Functions and datastores as rows."""

from msgspec import convert
from msgspec.structs import asdict

from greenroom.runtime.documents import as_text
from greenroom.runtime.ids import new_id
from greenroom.runtime.transactions.datastores import Datastore
from greenroom.runtime.transactions.functions import Function
from greenroom.storage.engine.database import Reader, members
from greenroom.storage.engine.statements import Query, Statements

DATASTORES = Statements("transactions/datastores")
FUNCTIONS = Statements("transactions/functions")


async def stamped_datastore(
    reader: Reader, workspace_id: str, name: str
) -> tuple[Datastore, str] | None:
    for row in await reader.rows(DATASTORES.find(workspace_id=workspace_id, name=name, limit=1)):
        found = members(row)
        return convert(found, Datastore, strict=False), found["stamp"]
    return None


async def stamped_function(
    reader: Reader, workspace_id: str, name: str, version: int | None = None
) -> tuple[Function, str] | None:
    """At `version`, or else at the live one."""
    query = FUNCTIONS.find(
        workspace_id=workspace_id, name=name, version=version, live=True, limit=1
    )
    for row in await reader.rows(query):
        found = members(row)
        return convert(found, Function, strict=False), found["stamp"]
    return None


def datastore_query(workspace_id: str, datastore: Datastore) -> Query:
    schema = None if datastore.schema is None else as_text(datastore.schema)
    row = asdict(datastore) | {"schema": schema, "stamp": new_id("def")}
    return DATASTORES.put(workspace_id=workspace_id, **row)


def function_query(workspace_id: str, latest: Function) -> Query:
    return FUNCTIONS.put(
        workspace_id=workspace_id,
        name=latest.name,
        id=latest.id,
        latest_version=latest.version,
        live_version=latest.live_version,
        enabled=latest.enabled,
        stamp=new_id("def"),
        created_at=latest.created_at,
        updated_at=latest.updated_at,
    )


def version_queries(workspace_id: str, function: Function) -> list[Query]:
    uses = [(workspace_id, function.id, function.version, name) for name in function.datastores]
    version = FUNCTIONS.insert_version(
        workspace_id=workspace_id,
        id=function.id,
        version=function.version,
        sha256=function.module_sha256,
        definition=as_text(function.definition),
        created_at=function.updated_at,
    )
    return [version, FUNCTIONS.insert_datastores(rows=uses)]
