"""Real Chromium, against a server process. Each test has its own account and browser context.

With GREENROOM_TEST_DEPLOYED, which `make deployed` sets, the server is `greenroom serve` with two
workers on PostgreSQL behind nginx, and the browser reaches it over a slow link. Agents keep a fast
one.
"""

import os
import shutil
import subprocess
import sys
from contextlib import ExitStack
from urllib.parse import urlsplit

import pytest
from playwright.sync_api import sync_playwright

from tests.support.browsing import Owner
from tests.support.databases import new_schema
from tests.support.pages import CHROMIUM_FLAGS, chromium_program
from tests.support.proxies import behind_nginx, slow_link
from tests.support.servers import GREENROOM

IS_DEPLOYED = bool(os.environ.get("GREENROOM_TEST_DEPLOYED"))


@pytest.fixture(scope="package")
def browser(address):
    chromium = chromium_program()
    with ExitStack() as stack:
        flags = []
        if IS_DEPLOYED:
            server = urlsplit(address)
            port = stack.enter_context(slow_link(server.port, round_trip_seconds=0.3))
            flags = [f"--host-resolver-rules=MAP {server.netloc} 127.0.0.1:{port}"]
        playwright = stack.enter_context(sync_playwright())
        yield playwright.chromium.launch(executable_path=chromium, args=CHROMIUM_FLAGS + flags)


@pytest.fixture(scope="package")
def database(request, tmp_path_factory):
    """The URL of the database behind `address`."""
    if IS_DEPLOYED:
        with new_schema(request.getfixturevalue("postgres_server")) as url:
            yield url
    else:
        yield f"sqlite:///{tmp_path_factory.mktemp('dashboard')}/greenroom.db"


@pytest.fixture(scope="package")
def address(database):
    command = [sys.executable, "-m", "tests.support.quick_server", database]
    if IS_DEPLOYED:
        command = [*GREENROOM, "serve", "--database", database, "--log-level", "error"]
        command += ["--bind", "127.0.0.1:0", "--open-signup", "--embedding-model", "none"]
        command += ["--webhook-allow", "127.0.0.1", "--workers", "2"]
    with ExitStack() as stack:
        keyed = os.environ | {"GREENROOM_SECRET_KEY": "0" * 32}
        server = stack.enter_context(
            subprocess.Popen(command, stdout=subprocess.PIPE, text=True, env=keyed)
        )
        stack.callback(server.terminate)
        url = server.stdout.readline().split()[-1]
        if IS_DEPLOYED:
            if not (nginx := shutil.which("nginx") or shutil.which("/usr/sbin/nginx")):
                pytest.fail("install nginx")
            url = stack.enter_context(behind_nginx(nginx, url))
        yield url


@pytest.fixture
def owner(browser, address):
    owner = Owner(browser, address)
    yield owner
    owner.page.context.close()
    assert owner.alerts == owner.complaints == []
