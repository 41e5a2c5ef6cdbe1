"""Transactions, SQL and migrations, written once above two thin drivers."""
