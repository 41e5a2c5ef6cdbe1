"""The HTTP API. It parses a request, asks the handle, and renders the answer."""

from greenroom.http.app import create_app
from greenroom.http.server import listen, serve

__all__ = ["create_app", "listen", "serve"]
