"""What is searchable, in the database, and the indexes in memory that are built from it.

Only `documents` is light to import: the rest brings numpy and native libraries.
"""
