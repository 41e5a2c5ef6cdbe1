"""Runs source, in CPython and QuickJS that are themselves WebAssembly.

Once on a machine, `building` compiles an interpreter and `cache` keeps it. Once for a version,
`loading` runs the source's top level and takes a snapshot of the memory. For each call, `running`
enters a machine that holds this snapshot, and `snapshots` then undoes what the call wrote,
with the help of `pages`.

`guest` is the host's side of one entry, which `python`, `javascript` and `typescript` fill in for
each interpreter, and `replies` reads what comes back. `python_guest` and `prelude.js` are the code
that runs inside.
"""
