"""The rows of what happens after a commit."""
