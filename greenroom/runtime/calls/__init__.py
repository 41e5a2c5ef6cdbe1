"""The jobs: calls of functions, direct writes, timers and decisions on approvals."""
