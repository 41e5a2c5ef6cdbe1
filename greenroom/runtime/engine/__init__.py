"""Executing jobs together, and deciding what their commit must check and write.

A *job* is one caller's call or batch. Jobs that are waiting together form a *wave*. The wave
executes them one after another, each in a `Transaction` that sees the writes of the jobs before it.
All of this happens in memory, and ends in a `Commit`: a frozen value that says what was read and
what is to be written. So a wave can be executed again whenever a value turns out to be missing or
out of date.

Nothing here waits, or knows what a timer or an approval is. It knows rows, by their keys.
"""
