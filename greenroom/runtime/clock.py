"""The clocks by which things expire and are timed. A test passes a runtime its own."""

import time


class Clock:
    def now_us(self) -> int:
        return time.time_ns() // 1000

    def now_ms(self) -> int:
        return self.now_us() // 1000

    def monotonic(self) -> float:
        return time.monotonic()

    def thread_time(self) -> float:
        """Seconds of processor time that this thread has used."""
        return time.thread_time()
