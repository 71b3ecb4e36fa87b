"""What a benchmark reports, and how it times."""

import time
from collections.abc import Callable
from dataclasses import dataclass


@dataclass(frozen=True)
class Row:
    """One measurement, and its baseline from the same run where one exists."""

    feature: str
    interface: str  # CLI, HTTP or library
    input: str
    value: float
    unit: str  # a rate ends in "/s", and only a rate is better when higher
    baseline: str = ""
    baseline_value: float | None = None

    @property
    def advantage(self) -> float | None:
        """How many times better than the baseline."""
        if self.baseline_value is None:
            return None
        ratio = self.value / self.baseline_value
        return ratio if self.unit.endswith("/s") else 1 / ratio


def measure_min_seconds(
    work: Callable[[], object], repeats: int = 3, clock: Callable[[], float] = time.perf_counter
) -> float:
    """The quickest of a few runs, which is the one least disturbed by other processes."""
    times = []
    for _ in range(repeats):
        started = clock()
        work()
        times.append(clock() - started)
    return min(times)
