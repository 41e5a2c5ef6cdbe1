"""A process that has imported Greenroom, and forks on request. `processes.py` is its client.

A request arrives on the standard input as three descriptors: a channel, and the new process's
stdout and stderr. The channel brings one line of JSON that says what to run, and takes back two:
the process's id and then its exit status. The process ends as any Python program does.
"""

import gc
import json
import os
import runpy
import signal
import socket
import sys
import threading
from importlib import import_module

from greenroom.sandbox import Sandbox

MODULES = (
    "greenroom.cli.serving",
    "greenroom.cli.dev.serving",
    "greenroom.client",
    "greenroom.storage.engine.postgres.driver",
)


def warm_up():
    gc.disable()
    for name in MODULES:
        import_module(name)
    sandbox = Sandbox(max_memory_bytes=2**20, concurrent_runs=1)
    sandbox.prepare("python")  # All the sandboxes of a process share the interpreter.
    sandbox.close()
    gc.freeze()
    gc.enable()
    assert threading.active_count() == 1, "A forked process would lack the other threads."


def next_request():
    """Returns only in a new process, whose parent waits for it and reports."""
    signal.signal(signal.SIGCHLD, signal.SIG_IGN)  # The system clears ended children away.
    with socket.socket(fileno=os.dup(0)) as requests:
        while descriptors := socket.recv_fds(requests, 1, 3)[1]:
            if os.fork() == 0:
                break
            for each in descriptors:
                os.close(each)
        else:
            os._exit(0)
    signal.signal(signal.SIGCHLD, signal.SIG_DFL)
    channel, stdout, stderr = descriptors
    with socket.socket(fileno=channel) as client, client.makefile() as lines:
        request = json.loads(lines.readline())
        if pid := os.fork():
            try:
                os.close(stdout)
                os.close(stderr)
                client.sendall(b"%d\n" % pid)
                client.sendall(b"%d\n" % os.waitstatus_to_exitcode(os.waitpid(pid, 0)[1]))
            finally:
                os._exit(0)
    for standard, each in enumerate([os.open(os.devnull, os.O_RDONLY), stdout, stderr]):
        os.dup2(each, standard)
        os.close(each)
    return request


def run(module, arguments, folder, variables):
    os.chdir(folder)
    os.environ.clear()
    os.environ.update(variables)
    sys.argv[1:] = arguments
    runpy.run_module(module, run_name="__main__", alter_sys=True)


if __name__ == "__main__":
    warm_up()
    run(**next_request())
