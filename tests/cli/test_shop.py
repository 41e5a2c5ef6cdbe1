"""examples/shop: its own tests, and its README's commands against `greenroom dev`."""

import json
import os
import shutil
import subprocess
import sys
from contextlib import asynccontextmanager

import httpx2
import trio
from mcp import Client
from mcp.client.streamable_http import streamable_http_client

from tests.support.dev import Dev, dev_process
from tests.support.guests import EXAMPLES
from tests.support.pages import browsing
from tests.support.postgres_cluster import free_port
from tests.support.servers import GREENROOM
from tests.support.typing_checks import assert_well_typed


def test_its_own_tests_pass(tmp_path):
    shop = shutil.copytree(EXAMPLES / "shop", tmp_path / "shop")
    done = subprocess.run(
        [sys.executable, "-m", "pytest"], cwd=shop, capture_output=True, text=True
    )
    assert "10 passed" in done.stdout and done.returncode == 0, done.stdout


def test_it_is_well_typed(tmp_path):
    names = "app.py", "provider.py", "visit.py", "tests"
    assert_well_typed(tmp_path, *(EXAMPLES / "shop" / name for name in names))


async def test_a_payment_a_mail_a_refund_by_an_assistant_a_recall_and_the_storefront(tmp_path):
    ignored = shutil.ignore_patterns(".greenroom")
    shop, port = shutil.copytree(EXAMPLES / "shop", tmp_path / "s", ignore=ignored), free_port()
    variables = os.environ | {
        "MAIL_HOOK_URL": f"http://127.0.0.1:{port}/",
        "PAYMENTS_URL": f"http://127.0.0.1:{free_port()}",
        "PAYMENTS_KEY": "sk_mock",
        "PAYMENTS_HOOK_SECRET": "whsec_mock_signing_secret",
    }

    async def run(*command):
        done = await trio.run_process(command, cwd=shop, env=variables, capture_stdout=True)
        return done.stdout.decode()

    @asynccontextmanager
    async def listening(*script):
        process = await trio.lowlevel.open_process(
            [sys.executable, *script], cwd=shop, env=variables, stdout=subprocess.PIPE
        )
        try:
            await (output := Dev(process)).until("Listening")
            yield output
        finally:
            process.kill()
            with trio.CancelScope(shield=True):
                await process.wait()
                await process.stdout.aclose()

    async with dev_process(shop, env=variables) as dev:
        variables |= {"GREENROOM_URL": dev.url, "GREENROOM_KEY": dev.key}
        variables["MAIL_HOOK_SECRET"] = (await dev.until(r"(whsec_[\w+/=]+)\n"))[1]
        hook = await dev.until(r"The hook payments is at (\S+)\n")
        await dev.until(r"Loaded .*stock")
        assert hook[0] in await run(*GREENROOM, "deploy")

        async with listening("mailer.py", str(port)) as mailer, listening("provider.py", hook[1]):
            assert await run(sys.executable, "visit.py") == "O-1: 17.00 euros, paid\n"
            await mailer.until("O-1 is on its way")

            settings = await run(sys.executable, "assistant.py", "visitor-1")
            server = json.loads(settings)["mcpServers"]["shop"]
            async with (
                httpx2.AsyncClient(headers=server["headers"]) as http,
                Client(streamable_http_client(server["url"], http_client=http)) as assistant,
            ):
                names = {tool.name for tool in (await assistant.list_tools()).tools}
                assert names == {"search", "set_cart", "checkout", "my_orders", "refund"}
                refund = await assistant.call_tool("refund", {"key": "O-1"})
                order = refund.structured_content["result"]
                assert (order["key"], order["total"], order["state"]) == ("O-1", 17, "refunding")
            await mailer.until("O-1 has been refunded")

            assert await run(sys.executable, "visit.py") == "O-2: 17.00 euros, paid\n"
            await run(*GREENROOM, "call", "recall", '{"sku": "MUG"}')
            await mailer.until("O-2 has been refunded")

            token = (await run(*GREENROOM, "token", "ann")).strip()
            address = hook[1].removesuffix("/hooks/payments")
            await buy_in_the_storefront(shop, address, token, variables["PAYMENTS_URL"])
            await mailer.until("O-3 is on its way")


async def buy_in_the_storefront(shop, address, token, provider):
    def enter(page, token):
        for name, value in {"address": address, "token": token, "provider": provider}.items():
            page.fill(f"[name={name}]", value)
        page.click("text=Enter")

    teapot = "tr:has-text('teapot')"
    async with browsing(shop / "storefront") as browser:
        buyer, onlooker = await browser.open(), await browser.open()
        await buyer.do(lambda page: enter(page, token))
        await onlooker.do(lambda page: enter(page, ""))
        await onlooker.do(lambda page: page.wait_for_selector(f"{teapot} >> text=3 left"))
        await buyer.do(lambda page: page.click(f"{teapot} >> text=Buy"))
        await onlooker.do(lambda page: page.wait_for_selector(f"{teapot} >> text=2 left"))
        await buyer.do(lambda page: page.click("#orders >> text=Pay"))
        await buyer.do(lambda page: page.wait_for_selector("text=O-3 is paid."))
        assert buyer.faults == onlooker.faults == []
