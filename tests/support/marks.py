"""Marks that say where a test runs, and when it is skipped."""

import os

import pytest

sqlite_only = pytest.mark.parametrize("database_url", ["sqlite"], indirect=True)

installs_a_client = pytest.mark.skipif(
    not os.environ.get("GREENROOM_TEST_INTEROP"), reason="run `make interop`"
)


long_run = [
    pytest.mark.skipif(
        not os.environ.get("GREENROOM_TEST_INTERPRETERS"), reason="run `make interpreters`"
    ),
    pytest.mark.timeout(1800),
]


def unavailable(reason):
    """A missing program skips its tests in plain sight, and fails them in CI."""
    if os.environ.get("CI"):
        pytest.fail(reason)
    pytest.skip(reason)
