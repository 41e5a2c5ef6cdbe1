"""Memories, procedures and their tasks as rows, and the search indexes."""
