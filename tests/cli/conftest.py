from functools import partial

import pytest
import trio

from tests.support.commands import command


@pytest.fixture
def remote(url, keys):
    """Runs a command against the server of `url`."""
    variables = {"GREENROOM_URL": url, "GREENROOM_KEY": keys.api_key}
    return lambda *given: trio.to_thread.run_sync(partial(command, *given, env=variables))
