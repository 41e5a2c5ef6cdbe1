"""What a wave of calls and writes does to the data, decided without touching the database.

A `Job` is one caller's call or batch. It is *played* on an `Overlay`, which answers its reads from
the wave's read set and the changes of the jobs before it, and collects its writes. Playing has no
effect outside the wave, so a job can be played again whenever a value turns out to be missing or
wrong. Modules are deterministic, so a job runs its module again only if the input has changed.
"""
