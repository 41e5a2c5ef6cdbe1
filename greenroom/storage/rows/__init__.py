"""The kinds of row that waves read and write. Each is declared once, in a module with its SQL.

`kind.RowKind` says what a declaration holds, and `table.KINDS` lists them. `loading` and `commit`
make one statement and one routine of them all. The deletion of a datastore, the erasure of a person
and an export go through the same list, so a new kind cannot be left out of one of them by accident.
"""
