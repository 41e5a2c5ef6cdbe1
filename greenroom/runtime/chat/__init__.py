"""Conversations, toolsets, and tools in the formats of model providers."""
