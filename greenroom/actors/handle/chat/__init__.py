"""Tools, toolsets, agents and conversations."""
