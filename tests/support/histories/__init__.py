"""Concurrent histories: made by random callers under faults, and judged by one checker."""
