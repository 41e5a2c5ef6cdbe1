"""Accounts, workspaces, keys, persons, audit and usage."""
