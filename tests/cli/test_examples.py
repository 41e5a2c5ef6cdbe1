"""The examples, tested with `greenroom.testing` as their users would."""

import json
import random
import re
import subprocess
import sys

import httpx

from greenroom import GreenroomError
from greenroom.testing import open_scratch, together
from tests.support.guests import EXAMPLES


def test_embedded_in_a_trio_program():
    command = [sys.executable, EXAMPLES / "embedding" / "embedded.py"]
    *refused, sold = sorted(subprocess.check_output(command, text=True).splitlines())
    assert refused == ["The seat A1 is taken."] * 4
    assert re.fullmatch(r"buyer-\d has ticket 1\.", sold)


def test_mounted_in_a_quart_app():
    command = [sys.executable, EXAMPLES / "embedding" / "mounted.py", "127.0.0.1:0"]
    with subprocess.Popen(command, stdout=subprocess.PIPE, text=True) as host:
        try:
            url = host.stdout.readline().split()[-1]
            email, password = re.search(r"as (\S+) with (\S+)", host.stdout.readline()).groups()
            with httpx.Client(base_url=url.removesuffix("/seats/A1"), follow_redirects=True) as web:
                assert web.post(url).json() == {"ticket": 1}
                assert web.post(url).status_code == 409
                form = {"email": email, "password": password}
                home = web.post("/greenroom/dashboard/login", data=form)
                assert re.fullmatch("/greenroom/dashboard/.*/overview", home.url.path)
                assert 'href="/greenroom/docs"' in home.text
                assert web.get("/greenroom/docs").status_code == 200
        finally:
            host.terminate()


def carts_and_stock(chance):
    """Mostly sound, with some of what a careless writer could store."""
    odd = [0, -1, 1.5, 2.0, "1", True, None, [], 2**53 + 1, 2**63, 2**64 - 1, 2**64, 1e30]
    skus = ["MUG", "TEA", "__proto__", "tässä 😀", "ODD", "HUGE", "ABSENT"]

    def number():
        return chance.choice(odd) if chance.random() < 0.1 else chance.randint(1, 3)

    def line():
        return {"sku": chance.choice(skus), "quantity": number(), "price_cents": number()}

    lines = [[line() for _ in range(chance.randint(1, 3))] for _ in range(80)]
    lines += [[], None, "MUG", {"sku": "MUG"}, [None], [[]], [{}], [line(), 7]]
    for quantity, cents in [(1, 2**53 + 1), (2**53 + 1, 1), (2, 2**63), (2**63, 0)]:
        lines += [[{"sku": "HUGE", "quantity": quantity, "price_cents": cents}] * n for n in (1, 2)]
    stock = {sku: {"left": 15, "shelf": {"row": 2**60 + 1, "kg": 0.1}} for sku in skus[:4]}
    stock |= {"ODD": {"left": "many"}, "HUGE": {"left": 2**64 - 1}}
    return {"carts": {str(n): {"lines": each} for n, each in enumerate(lines)}, "stock": stock}


async def test_the_checkout_answers_alike_in_every_language():
    records = carts_and_stock(random.Random(0))

    async def trade(example):
        answers = []
        async with open_scratch(EXAMPLES / example, records=records) as scratch:
            for cart in [*records["carts"]] * 2:
                call = await scratch.admin.call("function__checkout", {"cart": cart})
                assert call.status == "succeeded", (example, cart, call.text)
                answers.append(answer := json.loads(call.text))
                for operation in answer["operations"]:
                    operation.pop("etag", None)
            return answers, [await scratch.records(name) for name in ("orders", "stock", "carts")]

    in_rust = await trade("checkout")
    reasons = {answer["result"].get("reason") for answer in in_rust[0]}
    assert reasons == {None, "no_cart", "invalid_cart", "sold_out"}
    assert await trade("checkout-python") == in_rust
    assert await trade("checkout-typescript") == in_rust


async def test_a_scratch_runtime_has_records_and_several_callers():
    cart = {"lines": [{"sku": "MUG", "quantity": 1, "price_cents": 850}]}
    records = {"carts": {f"k-{n}": cart for n in range(205)}, "stock": {"MUG": {"left": 1}}}
    async with open_scratch(EXAMPLES / "checkout", records=records) as scratch:
        callers = [await scratch.caller(), await scratch.caller(), await scratch.caller("reader")]
        first, second, refused = await together(
            *(c.call("function__checkout", {"cart": f"k-{n}"}) for n, c in enumerate(callers))
        )
        assert {first.result["placed"], second.result["placed"]} == {True, False}
        assert isinstance(refused, GreenroomError)
        assert len(await scratch.records("carts")) == 204
