"""Functions, datastores, records and files as rows."""
