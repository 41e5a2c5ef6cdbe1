"""One workspace behind four doors. Tests await each alike, and so run unchanged on all."""

from contextlib import asynccontextmanager
from functools import partial

import pytest

from tests.support.clients import CLIENTS, open_client


@pytest.fixture
def database_url(sqlite_url):
    """Nothing in a client can differ between the databases."""
    return sqlite_url


@pytest.fixture(params=["embedded", *CLIENTS])
def kind(request):
    return request.param


@pytest.fixture
def open_door(kind, runtime, url):
    @asynccontextmanager
    async def embedded(key):
        yield await runtime.authenticate(key)

    return embedded if kind == "embedded" else partial(open_client, kind, url)


@pytest.fixture
async def door(open_door, keys):
    async with open_door(keys.api_key) as opened:
        yield opened


@pytest.fixture
async def inside(runtime, keys):
    """The embedded handle with the key of `door`, whose answers a client's must equal."""
    return await runtime.authenticate(keys.api_key)
