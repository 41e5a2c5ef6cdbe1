"""Tools by the names that a model sees, and the turns of a conversation."""
