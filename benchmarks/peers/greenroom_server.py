"""What `greenroom serve` runs, but with the fast path only if SHOP_FAST_PATH is `True`."""

import os
import sys

import trio

from greenroom import open_runtime
from greenroom.cli.collector import tune_collector
from greenroom.cli.logs import json_logs
from greenroom.http import listen, serve
from greenroom.http.app import App
from greenroom.http.site import Site
from greenroom.http.tuning import HttpTuning


async def main(port):
    has_fast_path = os.environ["SHOP_FAST_PATH"] == "True"
    tuning = HttpTuning() if has_fast_path else HttpTuning(express_bytes=0)
    async with open_runtime(os.environ["SHOP_DATABASE"]) as runtime:
        app = App(Site(runtime, "closed", None, tuning))
        tune_collector()
        with listen(f"127.0.0.1:{port}") as listening:
            await serve(app, listening, trio.Event())


if __name__ == "__main__":
    with json_logs("info"):
        trio.run(main, sys.argv[1])
