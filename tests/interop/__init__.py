"""Greenroom as others' clients and generators see it."""

import os

import pytest

installs_a_client = pytest.mark.skipif(
    not os.environ.get("GREENROOM_TEST_INTEROP"), reason="run `make interop`"
)
