"""Logging in, the account, workspaces, keys and the audit trail."""
