"""Functions from source for tests, in the language whose interpreter is the quickest to build."""

from tests.support.checkouts import ANY


def script(result="{}", **files):
    """A source whose result is this expression."""
    main = f"export default function run(call) {{ return {result}; }}"
    return {"language": "javascript", "entry": "main.js", "files": {"main.js": main} | files}


async def register_source(shop, name, source, **fields):
    return await shop.functions.create(name, source=source, **ANY | fields)
