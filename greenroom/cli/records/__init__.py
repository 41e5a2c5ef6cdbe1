"""The work of `load` and `dump`."""
