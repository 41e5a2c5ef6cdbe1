import pytest

from tests.support.access import Issuer
from tests.support.refunds import log_in


@pytest.fixture
async def owner(runtime, keys):
    return await log_in(runtime, keys)


@pytest.fixture
def issuer(runtime, keys):
    return Issuer(runtime, keys)
