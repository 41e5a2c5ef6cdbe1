"""The actors and tasks of what happens after a commit."""
