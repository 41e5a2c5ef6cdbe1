"""Python's cycle collector, set for a process that Greenroom has to itself."""

import gc


def tune_collector() -> None:
    gc.freeze()  # What exists by now lives for ever.
    collect_rarely()


def collect_rarely() -> None:
    # A wave keeps thousands of objects alive for milliseconds. At the default of 700, each is
    # searched several times just before it would have been freed anyway.
    gc.set_threshold(50_000)
