"""Timers and webhooks."""
