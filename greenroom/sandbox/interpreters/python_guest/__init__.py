"""What runs inside the Python interpreter, around a function's own code.

This package is copied into the interpreter when that is built, and has only the standard library.
Nothing here guards the host: a function can undo all of it, and is still in the sandbox.
"""
