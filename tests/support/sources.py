"""Functions from source for tests."""

import itertools
from textwrap import dedent

from tests.support.checkouts import ANY

ENTRIES = {"python": "main.py", "javascript": "main.js", "typescript": "main.ts"}
NEVER_CACHED = {"context": ["subject"]}  # Else a repeated call gets its answer without a run.

_numbers = itertools.count()


def source_in(language, main, **files):
    entry = ENTRIES[language]
    return {"language": language, "entry": entry, "files": {entry: dedent(main)} | files}


def script(result="{}", **files):
    """A source whose result is this expression, for the interpreter that is quickest to build."""
    main = f"export default function run(call) {{ return {result}; }}"
    return source_in("javascript", main, **files)


def choosing(language, bodies, top=""):
    """A source whose argument `case` is the body to run. So many cases share one load."""
    if language == "python":
        cases = [f"def case{n}(call):\n    {body}" for n, body in enumerate(bodies)]
        run = "def run(call):\n    return globals()[f'case{CASES[call.arguments['case']]}'](call)"
        table = {body: n for n, body in enumerate(bodies)}
        return source_in(language, "\n".join([dedent(top), *cases, f"CASES = {table!r}", run]))
    cases = ",\n".join(f"{body!r}: async (call) => {{ {body} }}" for body in bodies)
    run = "export default (call) => cases[call.arguments.case](call);"
    return source_in(language, f"{dedent(top)}\nconst cases = {{{cases}}};\n{run}")


async def register_source(shop, name, source, **fields):
    return await shop.functions.create(name, source=source, **ANY | fields)


async def caller_of(shop, source, **fields):
    """Saves the source, and gives a function that calls it with keywords for arguments."""
    name = f"source-{next(_numbers)}"
    await register_source(shop, name, source, **fields)
    return lambda **arguments: shop.call(f"function__{name}", arguments)


def result_of(call):
    assert call.error_code is None, call.text
    return call.result
