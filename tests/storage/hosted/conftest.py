import secrets
from urllib.parse import urlsplit

import pytest

from tests.support.databases import sql


@pytest.fixture
def own_database(postgres_server):
    """An empty database, as its superuser."""
    name = f"test_{secrets.token_hex(6)}"
    sql(postgres_server, f"CREATE DATABASE {name}")
    yield urlsplit(postgres_server)._replace(path=f"/{name}").geturl()
    sql(postgres_server, f"DROP DATABASE {name} WITH (FORCE)")
