"""The data clock, which closes steps: the wall clock, or in a testbed a faster one."""

import asyncio
import time

from pydantic import Field

from glnode.common.settings import Section

# The wall clock may be set, or the machine suspended, while a task sleeps on the monotonic one.
_MAX_SLEEP_S = 5.0


class ClockSettings(Section):
    """The data clock of a testbed. A production node leaves it alone and follows the wall clock."""

    origin: float | None = Field(None, ge=0, le=1e10)
    """The data time, in Unix seconds, at which the clock starts. Unset, it is the wall clock's."""
    started: float | None = None
    """The wall time, in Unix seconds, at which the clock starts. Unset, it is the node's first start."""
    speed: float = Field(1, ge=0)
    """Seconds of data time in a second of wall time. 0 stops the clock."""


class Clock:
    def __init__(self, settings: ClockSettings, first_start_s: float) -> None:
        self._started_s = first_start_s if settings.started is None else settings.started
        self._origin_s = self._started_s if settings.origin is None else settings.origin
        self.speed = settings.speed

    def now(self) -> float:
        return self._origin_s + (time.time() - self._started_s) * self.speed

    def get_wall_seconds_until(self, time_s: float) -> float:
        """Return the wall time until the data time `time_s`, at most `_MAX_SLEEP_S`."""
        ahead_s = time_s - self.now()
        if ahead_s <= 0:
            return 0.0
        return min(ahead_s / self.speed, _MAX_SLEEP_S) if self.speed else _MAX_SLEEP_S

    async def wait_until_time(self, time_s: float) -> None:
        while self.now() < time_s:
            wait_s = self.get_wall_seconds_until(time_s)
            await asyncio.sleep(max(wait_s, 0.001))  # uvloop would spin through a shorter wait
