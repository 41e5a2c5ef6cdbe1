"""The pace and the sizes of memory tasks and search."""

from collections.abc import Callable
from dataclasses import dataclass

from greenroom.runtime.knowledge import tasks


@dataclass(frozen=True)
class KnowledgeTuning:
    poll_seconds: float = 0.5  # The queue is read for retries, and for what other processes left.
    lease_ms: int = 5000
    renewal_seconds: float = 1.25  # Two renewals in a row can fail without the lease running out.
    retry_delay: Callable[[int, int | None], float] = tasks.retry_delay

    index_page_rows: int = 1000  # Read and indexed in one step.
    index_cache_bytes: int = 512 * 2**20  # Past it, the indexes that were used longest ago go.
    # How long an unused index can hold words that another process removed.
    index_refresh_seconds: float = 60

    # How long search stays lexical after the source of its vectors has failed.
    local_model_retry_seconds: float = 60
    endpoint_retry_seconds: float = 5
