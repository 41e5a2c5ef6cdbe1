"""The built-in tools, and entries for a toolset."""

BUILT_IN = [
    "memory__add",
    "memory__recall",
    "memory__search",
    "procedure__get",
    "procedure__save",
    "procedure__search",
]


def tool(name, **fields):
    return {"type": "tool", "name": name, **fields}
