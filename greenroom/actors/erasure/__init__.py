"""Removing all that is one person's own."""
