"""The HTTP door. It parses a request, asks the handle, and renders the answer."""

from greenroom.http.app import create_app

__all__ = ["create_app"]
