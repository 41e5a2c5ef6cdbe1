"""The definitions of functions and datastores, and the plans that are made from them."""
