"""Memories, procedures, and the page Review, which also lists requests for approval."""
