"""The `greenroom` command with Wasmtime's cache: python cached_serve.py SETTINGS ARGUMENT...

Compiling its modules anew would take most of the life of a server that a test starts.
"""

import sys
from functools import partialmethod

from greenroom.__main__ import run
from greenroom.sandbox import Sandbox

if __name__ == "__main__":
    Sandbox.__init__ = partialmethod(Sandbox.__init__, code_cache=sys.argv.pop(1))
    run()
