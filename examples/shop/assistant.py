"""Prints the MCP settings of an assistant that acts for one visitor, for an hour.

GREENROOM_KEY=... python assistant.py VISITOR > .mcp.json
"""

import json
import os
import sys

import greenroom

url = os.environ.get("GREENROOM_URL", "http://127.0.0.1:8400")
with greenroom.connect(url) as shop:
    token = shop.subjects.create_token(sys.argv[1], expires_in=3600)

server = {
    "type": "http",
    "url": f"{url}/mcp?toolset=assistant",
    "headers": {"Authorization": f"Bearer {token.token}"},
}
print(json.dumps({"mcpServers": {"shop": server}}, indent=2))
