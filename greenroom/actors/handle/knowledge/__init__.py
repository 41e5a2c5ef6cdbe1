"""Memories, procedures and their review."""
