"""The actors that take jobs to their commits, and the caches that they share."""
