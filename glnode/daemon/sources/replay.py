"""Replay a data file in a loop on the data clock, as a testbed's live load."""

import asyncio
from pathlib import Path
from typing import TYPE_CHECKING

import numpy as np

from glnode.common.errors import InputError
from glnode.common.settings import Section
from glnode.daemon.history import DAY_S
from glnode.daemon.points import Points
from glnode.daemon.storage.database import StorageError
from glnode.series.files import read_panel
from glnode.series.observations import quote_text
from glnode.series.panel import Panel
from glnode.series.settings import ReadSettings

if TYPE_CHECKING:
    from glnode.daemon.series_store import SeriesStore

_MIN_PAUSE_S = 0.1


class ReplaySettings(Section):
    """A file to play as live load. Each row is written when its step ends on the data clock."""

    file: Path | None = None
    """The data file. After its last row it starts again, with later timestamps."""
    series: tuple[str, ...] = ()
    """The file's series that belong to this node. Empty means all."""

    def read(self, reading: ReadSettings, step_s: int) -> Panel | None:
        if self.file is None:
            return None
        dataset = read_panel(self.file, reading, step_s)
        panel = dataset.panel
        # The series are written with the node's default rule, whatever unit the file gives them.
        is_converted = np.array(dataset.rules) != reading.rule
        panel.values[is_converted] *= step_s if reading.rule == "sum" else 1 / step_s
        for name in self.series:
            if name not in panel.names:
                raise InputError(f"replay.series: {self.file} has no series {quote_text(name)}")
        return panel.select([panel.names.index(name) for name in self.series]) if self.series else panel


def repeat_panel(panel: Panel, first: int, stop: int) -> Panel:
    """Return steps `first` to `stop - 1` of the repeated panel. It repeats full weeks, or else full days."""
    seasons = (7 * DAY_S // panel.step_s, DAY_S // panel.step_s, 1)
    period = next(panel.steps - panel.steps % season for season in seasons if 0 < season <= panel.steps)
    columns, loop_start = np.arange(first, stop), panel.steps - period
    columns = np.where(columns < panel.steps, columns, loop_start + (columns - loop_start) % period)
    start_s = panel.start_s + first * panel.step_s
    return Panel(panel.names, start_s, panel.step_s, panel.values[:, columns], panel.timezone)


class Replay:
    def __init__(self, panel: Panel, store: "SeriesStore") -> None:
        self._panel, self._store = panel, store
        newest_s = store.get_newest_times_s()
        resumed_s = min((newest_s.get(name, 0) for name in panel.names), default=0)
        self._written_steps = max(int((resumed_s - panel.start_s) // panel.step_s), 0)

    async def write_closed_steps(self) -> None:
        """Write the rows whose step has ended. After a long pause, write at most twice the file's length."""
        panel = self._panel
        closed_steps = int((self._store.clock.now() - panel.start_s) // panel.step_s)
        if closed_steps > self._written_steps:
            rows = repeat_panel(panel, max(self._written_steps, closed_steps - 2 * panel.steps), closed_steps)
            await self._store.write(Points.from_panel(rows))
            self._written_steps = closed_steps

    async def follow(self) -> None:
        panel = self._panel
        while True:
            await self._store.clock.wait_until_time(panel.start_s + (self._written_steps + 1) * panel.step_s)
            try:
                await self.write_closed_steps()
            except StorageError:  # the store has reported it
                await asyncio.sleep(1)
            await asyncio.sleep(_MIN_PAUSE_S)
