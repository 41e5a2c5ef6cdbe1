"""Functions, datastores, records, files and the journal of calls."""
