"""The function that runs CPython's tests, in the sandbox, one to a call."""

import builtins
import io
import os
import pkgutil
import sys
import types
import unittest
from importlib import import_module

import chosen


def read(path, *_, **__):
    return io.StringIO(pkgutil.get_data("chosen", os.path.normpath(path)).decode())


def names_in(folder):
    folder = f"{os.path.normpath(folder)}/"
    return [path.removeprefix(folder) for path in chosen.FILES if path.startswith(folder)]


def flattened(suite):
    for test in suite:
        yield from flattened(test) if isinstance(test, unittest.TestSuite) else [test]


# The arithmetic tests are data files, which here are among the function's.
builtins.open, os.listdir, os.path.isdir = read, names_in, lambda path: bool(names_in(path))
# It needs a debugger. The examples in docstrings are therefore left out.
sys.modules["doctest"] = types.SimpleNamespace(
    DocTestSuite=lambda *_, **__: unittest.TestSuite(), IGNORE_EXCEPTION_DETAIL=0
)

LOADER = unittest.TestLoader()
TESTS = [
    test
    for name in chosen.MODULES
    for test in flattened(LOADER.loadTestsFromModule(import_module(name)))
]


def run(call):
    if "index" not in call.arguments:
        return {"names": [test.id() for test in TESTS]}
    result = unittest.TestResult()
    unittest.TestSuite([TESTS[call.arguments["index"]]]).run(result)
    if problems := result.errors + result.failures:
        return {"outcome": "failed", "why": problems[0][1][-500:]}
    return {"outcome": "skipped" if result.skipped else "passed", "why": ""}
