"""A workspace as JSON Lines: the format, and the checks on a file that is to be imported."""
