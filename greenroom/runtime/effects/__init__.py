"""The rules of what happens after a commit."""
