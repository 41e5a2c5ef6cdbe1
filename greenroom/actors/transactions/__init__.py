"""The actors that run calls and writes, and commit them."""
