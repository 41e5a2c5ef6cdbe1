"""`greenroom dev` as a process, and what it prints."""

import re
import subprocess
from contextlib import asynccontextmanager

import trio

from tests.support.processes import end_process, start_module

PATIENCE_SECONDS = 150  # The first deploy on a machine prepares an interpreter.


class Dev:
    def __init__(self, process):
        self.process = process
        self.printed = ""
        self._seen = 0

    async def until(self, pattern):
        """The first match that comes after the last one."""
        while not (found := re.compile(pattern).search(self.printed, self._seen)):
            more = b""
            with trio.move_on_after(PATIENCE_SECONDS):
                more = await self.process.stdout.receive_some()
            assert more, self.printed
            self.printed += more.decode(errors="replace")
        self._seen = found.end()
        return found


@asynccontextmanager
async def dev_process(folder, *flags, env=None):
    """It has greeted. By default it takes a free port."""
    arguments = ["dev", "--embedding-model", "none", *(flags or ["--bind=127.0.0.1:0"])]
    process = await start_module(
        "greenroom", *arguments, stderr=subprocess.STDOUT, cwd=folder, env=env
    )
    try:
        dev = Dev(process)
        dev.url = (await dev.until(r"listening on (\S+)\n"))[1]
        dev.password = (await dev.until(r"Password +(\S+)\n"))[1]
        dev.key = (await dev.until(r"Key +(\S+)\n"))[1]
        yield dev
    finally:
        await end_process(process)
