"""The tools as an MCP server, and its route."""
