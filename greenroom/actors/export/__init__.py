"""Exporting and importing a workspace."""
