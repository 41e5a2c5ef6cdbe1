"""examples/shop: its own tests, and its README's commands against `greenroom dev`."""

import json
import os
import shutil
import subprocess
import sys

import httpx2
import trio
from mcp import Client
from mcp.client.streamable_http import streamable_http_client

from tests.support.dev import dev_process
from tests.support.guests import EXAMPLES
from tests.support.postgres_cluster import free_port


def test_its_own_tests_pass(tmp_path):
    shop = shutil.copytree(EXAMPLES / "shop", tmp_path / "shop")
    done = subprocess.run(
        [sys.executable, "-m", "pytest"], cwd=shop, capture_output=True, text=True
    )
    assert "5 passed" in done.stdout and done.returncode == 0, done.stdout


def test_it_is_well_typed(tmp_path):
    command = [sys.executable, "-m", "mypy", "--strict", EXAMPLES / "shop" / "app.py"]
    variables = os.environ | {"MYPYPATH": str(EXAMPLES.parent)}
    done = subprocess.run(command, cwd=tmp_path, env=variables, capture_output=True, text=True)
    assert done.returncode == 0, done.stdout


async def test_a_visit_a_mail_and_an_assistant(tmp_path):
    ignored = shutil.ignore_patterns(".greenroom")
    shop, port = shutil.copytree(EXAMPLES / "shop", tmp_path / "s", ignore=ignored), free_port()
    variables = os.environ | {"MAIL_HOOK_URL": f"http://127.0.0.1:{port}/"}

    async def run(*script):
        command = [sys.executable, *script]
        done = await trio.run_process(command, cwd=shop, env=variables, capture_stdout=True)
        return done.stdout.decode()

    async with dev_process(shop, env=variables) as dev:
        variables |= {"GREENROOM_URL": dev.url, "GREENROOM_KEY": dev.key}
        variables["MAIL_HOOK_SECRET"] = (await dev.until(r"whsec_[\w+/=]+"))[0]
        await dev.until(r"Loaded .*stock")
        command = [sys.executable, "mailer.py", str(port)]
        mailer = await trio.lowlevel.open_process(
            command, cwd=shop, env=variables, stdout=subprocess.PIPE
        )
        try:
            assert b"Listening" in await mailer.stdout.receive_some()
            assert await run("visit.py") == "O-1: 17.00 euros, paid\n"
            assert b"O-1 is on its way" in await mailer.stdout.receive_some()
        finally:
            mailer.kill()
            await mailer.wait()
            await mailer.stdout.aclose()

        server = json.loads(await run("assistant.py", "visitor-1"))["mcpServers"]["shop"]
        async with (
            httpx2.AsyncClient(headers=server["headers"]) as http,
            Client(streamable_http_client(server["url"], http_client=http)) as assistant,
        ):
            names = {tool.name for tool in (await assistant.list_tools()).tools}
            assert names == {"search", "set_cart", "checkout", "my_orders", "refund"}
            refund = await assistant.call_tool("refund", {"key": "O-1"})
            order = refund.structured_content["result"]
            assert (order["key"], order["total"], order["state"]) == ("O-1", 17, "refunded")
