"""The `greenroom` command with Wasmtime's cache: python -m … SETTINGS ARGUMENT...

Compiling its modules anew would take most of the life of a server that a test starts.
"""

import sys
from functools import partial

from greenroom.__main__ import run
from greenroom.actors.environment import Environment
from greenroom.sandbox import Sandbox

if __name__ == "__main__":
    run(Environment(sandbox=partial(Sandbox, code_cache=sys.argv.pop(1))))
