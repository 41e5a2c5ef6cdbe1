"""Executing jobs together, and deciding what their commit must check and write."""
