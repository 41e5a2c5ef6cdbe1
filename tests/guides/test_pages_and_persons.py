"""The guides to live pages, sign-in and erasure. tests/web/test_pages.py runs the live page's
script in a browser."""

import json
import runpy
import shlex
import sys
from contextlib import aclosing
from importlib import import_module
from string import Template

import pytest

from greenroom.app import Refuse
from greenroom.testing import open_scratch, together
from tests.support.apps import app_source
from tests.support.manual import ROOT, blocks, write_examples
from tests.support.marks import sqlite_only

GUIDES = ROOT / "docs" / "guides"


@pytest.fixture
def load(tmp_path, monkeypatch):
    """Writes a guide's project into tmp_path, and imports its app."""

    def loaded(name):
        write_examples(GUIDES / name, tmp_path)
        (tmp_path / "greenroom.toml").write_text(blocks(GUIDES / name, "toml")[0])
        monkeypatch.syspath_prepend(tmp_path)
        sys.modules.pop("app", None)
        return import_module("app")

    yield loaded
    sys.modules.pop("app", None)


async def test_a_watcher_sees_a_seat_go(load, tmp_path):
    app = load("keep-a-page-current.md")
    async with open_scratch(tmp_path) as shop:
        ann, bob = shop.admin.for_person("ann"), shop.admin.for_person("bob")
        async with aclosing(bob.watch(app.sold.bind("E1"))) as seats:
            assert await anext(seats) == []
            assert await ann.run(app.buy.bind("E1", "A-12")) == 1
            assert await anext(seats) == ["A-12"]
        with pytest.raises(Refuse, match="quicker"):
            await bob.run(app.buy.bind("E1", "A-12"))

        await together(*(bob.run(app.buy.bind("E1", f"B-{seat}")) for seat in range(200)))
        assert len(await bob.run(app.sold.bind("E1"))) == 201


async def test_users_sign_in(load, tmp_path):
    load("sign-users-in.md")
    await runpy.run_path(str(tmp_path / "test_app.py"))["test_each_user_sees_their_own_profile"]()


@sqlite_only
async def test_a_customer_is_erased(url, keys, api, shop):
    guide = GUIDES / "erase-a-customer.md"
    await shop.deployments.apply(app=app_source(blocks(guide, "python")[0], imports=""))
    for name in ("ann", "bob"):
        tools = shop.for_person(name).tools
        await tools.call(name="function__set_cart", arguments={"skus": ["CUP"]})
        await tools.call(
            name="function__order", arguments={"skus": ["MUG"], "address": "1 Mill Lane"}
        )

    curl = Template(blocks(guide, "sh")[0])
    _, _, method, address, _, header = shlex.split(
        curl.substitute(GREENROOM_URL=url, GREENROOM_KEY=keys.api_key)
    )
    answer = await api.request(method, address, headers=[header.split(": ")])

    assert answer.status_code == 200, answer.text
    assert [cart.key for cart in (await shop.records.list("carts")).data] == ["bob"]
    hers, his = (order.data for order in (await shop.records.list("orders")).data)
    assert hers == json.loads(blocks(guide, "json")[0])
    assert his == {"customer": "bob", "skus": ["MUG"], "address": "1 Mill Lane"}
