"""From an empty folder to a function on a server: `new`, `run`, `deploy` and `call`."""
