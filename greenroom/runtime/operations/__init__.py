"""What a batch or a function can ask to have written.

Each kind of operation has its fields and its `apply` function in the module of its subject, and one
line in `table.py`.
"""
