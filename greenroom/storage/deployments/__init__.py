"""The definitions of a workspace, read together and switched together."""
