"""Functions, datastores, and the waves in which calls and writes take effect."""
