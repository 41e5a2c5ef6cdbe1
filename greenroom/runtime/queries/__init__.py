"""What a query means, and which part of an index can answer it.

`query.Query.matches` is the meaning. A plan only narrows which records it is shown, so an index
can change how long a query takes and never what it gives. `search.Search` runs one.
"""
