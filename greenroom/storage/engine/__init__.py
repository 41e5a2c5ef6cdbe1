"""Drivers, connections, locks and named SQL. Nothing here knows a subject."""
