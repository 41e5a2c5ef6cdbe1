"""The routes of the API, one module for each group. `http/api.py` lists them all."""
