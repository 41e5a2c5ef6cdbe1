"""Datastores, records, functions and the journal of calls."""
