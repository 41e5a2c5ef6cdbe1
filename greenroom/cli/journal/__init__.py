"""Showing a server's journal in a terminal."""
