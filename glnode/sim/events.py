"""Virtual time: callbacks that run in order of time, and in order of scheduling within one instant."""

import heapq
import itertools
import math
from collections.abc import Callable
from typing import Any


class EventQueue:
    """A deterministic event loop. Nothing is cancelled: an outdated callback checks and returns."""

    def __init__(self) -> None:
        self.now = 0.0
        self._heap: list[tuple[float, int, Callable[..., object], tuple[Any, ...]]] = []
        self._order = itertools.count()
        self._stopping = False

    def __len__(self) -> int:
        return len(self._heap)

    def at(self, time_s: float, callback: Callable[..., object], *arguments: Any) -> None:
        """Call `callback(*arguments)` at `time_s`. An infinite time means never."""
        if not time_s >= self.now:
            raise ValueError(f"cannot schedule an event at {time_s} s: the clock is at {self.now} s")
        if time_s != math.inf:
            heapq.heappush(self._heap, (time_s, next(self._order), callback, arguments))

    def after(self, delay_s: float, callback: Callable[..., object], *arguments: Any) -> None:
        self.at(self.now + delay_s, callback, *arguments)

    def every(self, period_s: float, callback: Callable[[], object]) -> None:
        """Call `callback()` each `period_s` from now on. The queue then never runs empty."""
        if not period_s > 0:
            raise ValueError(f"a period must be positive, not {period_s}")

        def run_periodically() -> None:
            callback()
            self.after(period_s, run_periodically)

        self.after(period_s, run_periodically)

    def stop(self) -> None:
        """Make `run` return after the current event. Pending events stay for a later `run`."""
        self._stopping = True

    def run(self, until_s: float = math.inf) -> None:
        """Run events up to and including `until_s`, or until none is left or one calls `stop`."""
        heap = self._heap
        self._stopping = False
        while heap and heap[0][0] <= until_s:
            self.now, _, callback, arguments = heapq.heappop(heap)
            callback(*arguments)
            if self._stopping:
                return
        if self.now < until_s < math.inf:
            self.now = until_s
