"""Accounts, keys, audit and usage as rows."""
