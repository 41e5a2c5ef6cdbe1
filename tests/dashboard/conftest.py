"""Real Chromium, against `greenroom serve`."""

import shutil
import subprocess

import pytest
from playwright.sync_api import sync_playwright

from tests.conftest import unavailable
from tests.support.browsing import Owner
from tests.support.servers import GREENROOM


@pytest.fixture(scope="module")
def browser():
    if not (chromium := shutil.which("chromium") or shutil.which("chromium-browser")):
        unavailable("install Chromium")
    with sync_playwright() as playwright:
        yield playwright.chromium.launch(executable_path=chromium)


@pytest.fixture(scope="module")
def address(tmp_path_factory):
    database = f"sqlite:///{tmp_path_factory.mktemp('dashboard')}/greenroom.db"
    flags = ["--bind", "127.0.0.1:0", "--open-signup", "--embedding-model", "none"]
    command = [*GREENROOM, "serve", "--database", database, "--log-level", "error", *flags]
    with subprocess.Popen(command, stdout=subprocess.PIPE, text=True) as server:
        try:
            yield server.stdout.readline().split()[-1]
        finally:
            server.terminate()


@pytest.fixture
def owner(browser, address):
    owner = Owner(browser, address)
    yield owner
    owner.page.context.close()
    assert owner.alerts == owner.complaints == []
