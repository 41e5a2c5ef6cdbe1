"""Starts `python -m MODULE` without the half second that importing Greenroom takes.

The process is forked from `fork_server.py`, and is a real one, which can be stopped or killed. A
benchmark, a long run and a system other than Linux start a new interpreter instead.
"""

import atexit
import json
import os
import signal
import socket
import subprocess
import sys
import tempfile
from contextlib import suppress
from functools import cache
from itertools import cycle
from pathlib import Path

import trio

from tests.support.databases import FSYNC

ROOT = Path(__file__).parents[2]
CAN_FORK = sys.platform == "linux" and not FSYNC

# The forks of one process hash text alike. Two servers in a test should not, as in production.
_turns = cycle(range(2))


async def start_module(module, *arguments, stderr=None, cwd=None, env=None):
    """Gives the process, whose stdout is a pipe. `stderr` is a file or `subprocess.STDOUT`."""
    arguments = [*map(str, arguments)]
    if not CAN_FORK:
        command = [sys.executable, "-m", module, *arguments]
        return await trio.lowlevel.open_process(
            command, stdout=subprocess.PIPE, stderr=stderr, cwd=cwd, env=env
        )
    request = {
        "module": module,
        "arguments": arguments,
        "folder": str(cwd or Path.cwd()),
        "variables": dict(env or os.environ),
    }
    (near, far), (reading, writing) = socket.socketpair(), os.pipe()
    errors = writing if stderr == subprocess.STDOUT else stderr.fileno() if stderr else 2
    with far:
        socket.send_fds(_fork_server(next(_turns)), [b"."], [far.fileno(), writing, errors])
    os.close(writing)
    process = ForkedProcess(near, reading)
    with trio.CancelScope(shield=True):  # Nobody would end a process that is not handed over.
        await process.start(request)
    return process


async def run_module(module, *arguments):
    """Runs it to its end. The result's stdout and stderr are text."""
    with tempfile.TemporaryFile() as errors:
        process = await start_module(module, *arguments, stderr=errors)
        try:
            printed = b"".join([piece async for piece in process.stdout])
            await process.wait()
        finally:
            await end_process(process)
        errors.seek(0)
        texts = printed.decode(), errors.read().decode()
    return subprocess.CompletedProcess([module, *arguments], process.returncode, *texts)


async def end_process(process):
    with trio.CancelScope(shield=True):
        process.terminate()
        with trio.move_on_after(30):
            await process.wait()
        process.kill()
        await process.wait()
        await process.stdout.aclose()


class ForkedProcess:
    """What the tests use of `trio.Process`. `returncode` is known once `wait` has returned."""

    def __init__(self, channel, stdout):
        self._channel = trio.SocketStream(trio.socket.from_stdlib_socket(channel))
        self._received, self._waiting = b"", trio.Lock()
        self.stdout = trio.lowlevel.FdStream(stdout)
        self.pid = self.returncode = None

    async def start(self, request):
        await self._channel.send_all(json.dumps(request).encode() + b"\n")
        self.pid = await self._next_number()

    async def wait(self):
        async with self._waiting:
            if self.returncode is None:
                self.returncode = await self._next_number()
                await self._channel.aclose()
        return self.returncode

    def send_signal(self, number):
        if self.returncode is None:
            with suppress(ProcessLookupError):
                os.kill(self.pid, number)

    def terminate(self):
        self.send_signal(signal.SIGTERM)

    def kill(self):
        self.send_signal(signal.SIGKILL)

    async def _next_number(self):
        while b"\n" not in self._received:
            self._received += (more := await self._channel.receive_some())
            assert more, "The fork server has ended."
        line, self._received = self._received.split(b"\n", 1)
        return int(line)


@cache
def _fork_server(_number):
    """Gives the socket for its requests. It ends when that is closed."""
    near, far = socket.socketpair()
    with far:
        command = [sys.executable, "-m", "tests.support.fork_server"]
        server = subprocess.Popen(command, stdin=far, stdout=subprocess.PIPE, cwd=ROOT)
    atexit.register(server.communicate)
    atexit.register(near.close)
    return near
