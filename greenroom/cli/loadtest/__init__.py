"""Racing checkouts and checking the books: the demo and the load test."""
