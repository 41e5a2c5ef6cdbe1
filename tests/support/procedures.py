"""Short ways to write and find procedures."""

MARKER = "[unverified] "
STEPS = "Count the mugs on the cache, then order what is missing."
RESTOCK = {"name": "weekly-restock", "description": "For Mondays.", "content": STEPS}


async def write(handle, content=STEPS, visibility="team", **fields):
    fields = RESTOCK | {"content": content, "visibility": visibility} | fields
    return (await handle.procedures.create(**fields)).procedure_id


async def listed(handle):
    return {each.procedure_id for each in (await handle.procedures.list(limit=200)).procedures}


async def found(handle, query, **fields):
    hits = (await handle.procedures.search(query, **fields)).hits
    return {hit.procedure.procedure_id for hit in hits}
