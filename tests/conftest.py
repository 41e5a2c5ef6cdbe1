"""Real databases. A test that asks for `database_url` runs once on each."""

import gc
import os
import shutil
from contextlib import nullcontext, suppress
from pathlib import Path

import pytest
import trio

from greenroom.cli.collector import tune_collector
from greenroom.storage.engine.opening import open_database
from tests.support.databases import FSYNC, new_schema
from tests.support.marks import unavailable
from tests.support.pooler import PGBOUNCER, behind_pgbouncer
from tests.support.postgres_cluster import Cluster, find_binaries
from tests.support.schemas import MigratedSchema
from tests.support.seams import Gate, SetClock, offering_kept_loads, open_in
from tests.support.servers import client, serving

# These take the longest. They start first, so that no worker is left to finish one alone.
LONG = ("test_simulation.py", "test_crashes.py", "test_failover.py", "test_silence.py")
STORAGE = Path(__file__).with_name("storage")


def pytest_collection_modifyitems(items):
    items.sort(key=lambda item: item.path.name not in LONG)


@pytest.hookimpl(wrapper=True)
def pytest_collection():
    """Garbage is collected less often, and not among the modules and tests that are loaded."""
    gc.disable()
    try:
        return (yield)
    finally:
        tune_collector()
        gc.enable()


@pytest.fixture(scope="session", autouse=True)
def few_plugins():
    """Some tests run pytest on a user's project. Other plugins would add seconds to its start."""
    with pytest.MonkeyPatch.context() as patch:
        patch.setenv("PYTEST_DISABLE_PLUGIN_AUTOLOAD", "1")
        patch.setenv("PYTEST_ADDOPTS", "-p trio")
        yield


@pytest.fixture(autouse=True)
def kept_loads(request):
    is_about_loading = request.path.parent.name in ("sandbox", "interpreters")
    with nullcontext() if is_about_loading else offering_kept_loads():
        yield


@pytest.fixture(scope="session")
def postgres_server():
    if url := os.environ.get("GREENROOM_TEST_POSTGRES"):
        yield url
        return
    if find_binaries() is None:
        unavailable("install PostgreSQL, or set GREENROOM_TEST_POSTGRES to a URL")
    with Cluster(fsync=FSYNC) as cluster:
        yield cluster.url


@pytest.fixture(scope="session")
def migrated_schema(postgres_server):
    schema = MigratedSchema(postgres_server)
    yield schema
    schema.drop()


@pytest.fixture
def postgres_url(request, postgres_server, migrated_schema):
    """A schema with no data. For a test of storage that opens it itself, and for one marked
    `new_database`, it has no tables."""
    is_new = request.path.is_relative_to(STORAGE) and "runtime" not in request.fixturenames
    is_new = is_new or request.node.get_closest_marker("new_database")
    with new_schema(postgres_server) if is_new else migrated_schema.lent() as url:
        yield url


@pytest.fixture
def pgbouncer():
    if PGBOUNCER is None:
        unavailable("install PgBouncer")
    return behind_pgbouncer


@pytest.fixture
def cluster():
    """A server of the test's own."""
    if find_binaries() is None:
        unavailable("install PostgreSQL")
    with Cluster() as started:
        yield started


@pytest.fixture
def sqlite_url(tmp_path):
    return f"sqlite:///{tmp_path}/greenroom.db"


@pytest.fixture(params=["sqlite", "postgres"])
def database_url(request):
    return request.getfixturevalue(f"{request.param}_url")


@pytest.fixture
def clock():
    """The clock of `runtime` and `local_shop`."""
    return SetClock()


@pytest.fixture
def gate():
    """In a test that asks for it, no wave is executed until it is opened."""
    return Gate()


@pytest.fixture
def environment(request, clock):
    """The parts of an `Environment`. Give more with `@pytest.mark.environment(part=...)`."""
    parts = {"clock": clock}
    if "gate" in request.fixturenames:
        parts |= {"threads": request.getfixturevalue("gate").threads, "loop_seconds": 0}
    for mark in reversed(list(request.node.iter_markers("environment"))):
        parts |= mark.kwargs
    return parts


@pytest.fixture(scope="session")
def skip_migrations(tmp_path_factory):
    """Gives a SQLite URL that has no file yet the copy of an empty, migrated database."""
    template = tmp_path_factory.mktemp("template") / "greenroom.db"

    async def migrate():
        async with open_database(f"sqlite:///{template}"):
            pass

    def copy_to(url):
        path = url.removeprefix("sqlite:///")
        if path != url and not Path(path).exists():
            # Another fixture may be opening the same file, and must not find half of the copy.
            whole = Path(shutil.copy(template, f"{path}.copy"))
            with suppress(FileExistsError):
                Path(path).hardlink_to(whole)
            whole.unlink()

    trio.run(migrate)
    return copy_to


@pytest.fixture
async def runtime(database_url, environment, skip_migrations):
    skip_migrations(database_url)
    async with open_in(database_url, **environment) as opened:
        yield opened


@pytest.fixture
async def shop(runtime):
    return await runtime.workspace("default")


@pytest.fixture
async def local_shop(sqlite_url, environment, skip_migrations):
    """For what cannot differ between the databases."""
    skip_migrations(sqlite_url)
    async with open_in(sqlite_url, **environment) as opened:
        yield await opened.workspace("default")


@pytest.fixture
async def keys(runtime):
    """What `greenroom init` prints. Its workspace is the one of `shop`."""
    return await runtime.init("owner@example.com")


@pytest.fixture
async def url(runtime):
    async with serving(runtime) as address:
        yield address


@pytest.fixture
async def api(url, keys):
    """An HTTP client with the admin key."""
    async with client(url, keys.api_key) as opened:
        yield opened
