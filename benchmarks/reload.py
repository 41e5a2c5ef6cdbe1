"""From saving a Python file under `greenroom dev` to the first answer of the new code.

python benchmarks/reload.py [SAVES]
"""

import sys
import tempfile
import time
from pathlib import Path
from statistics import median

import trio
from rig import run_command

import greenroom
from tests.support.dev import dev_process


async def main(saves):
    with tempfile.TemporaryDirectory() as folder:
        await run_command("new", folder, "--project")
        file = Path(folder, "functions/order/main.py")
        source = await trio.Path(file).read_text()
        async with (
            dev_process(folder) as dev,
            greenroom.connect_async(dev.url, dev.key) as shop,
            trio.open_nursery() as nursery,
        ):
            await dev.until("into stock")
            nursery.start_soon(discard, dev.process.stdout)
            seconds = [await save(file, source, shop, number) for number in range(saves)]
            nursery.cancel_scope.cancel()
    spread = f"{min(seconds) * 1000:.0f} to {max(seconds) * 1000:.0f}"
    print(f"Save to first answer: {median(seconds) * 1000:.0f} ms ({spread}), of {saves} saves")


async def save(file, source, shop, number):
    await trio.sleep(0.5)
    reason, started = f"save {number}", time.perf_counter()
    await trio.Path(file).write_text(source.replace("no_such_product", reason))
    with trio.fail_after(60):
        while True:
            answer = await shop.call("function__order", {"sku": "HAT", "quantity": 1})
            if answer.result["reason"] == reason:
                return time.perf_counter() - started
            await trio.sleep(0.02)


async def discard(output):
    async for _ in output:
        pass


if __name__ == "__main__":
    trio.run(main, int(sys.argv[1]) if sys.argv[1:] else 15)
