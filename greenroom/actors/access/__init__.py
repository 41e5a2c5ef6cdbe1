"""Checking credentials, and the idempotency of writes outside a wave."""
