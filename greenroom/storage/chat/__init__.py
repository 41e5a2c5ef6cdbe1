"""Toolsets, agents and the progress of turns as rows."""
