"""The actors that learn memories, count searches and keep the indexes."""
