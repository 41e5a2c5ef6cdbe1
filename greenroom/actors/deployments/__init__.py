"""Deploying a whole project."""
