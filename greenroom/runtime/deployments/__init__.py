"""Deploying a whole project: what is asked for, and what that changes."""
