"""Regular series that share one time grid."""

from collections.abc import Sequence
from dataclasses import dataclass, replace

import numpy as np
from numpy.typing import NDArray


@dataclass(frozen=True, eq=False)
class Panel:
    """Series on a common grid. Column t is the step that starts at `start_s + t * step_s`."""

    names: tuple[str, ...]
    start_s: int
    step_s: int
    values: NDArray[np.float64]  # (series, steps); NaN is a gap
    timezone: str = "UTC"  # where the site's days and weeks begin

    @property
    def steps(self) -> int:
        return int(self.values.shape[1])

    @property
    def times_s(self) -> NDArray[np.int64]:
        """Unix time of each step's start."""
        return self.start_s + self.step_s * np.arange(self.steps, dtype=np.int64)

    def window(self, first: int, stop: int) -> "Panel":
        """Return steps `first` to `stop - 1`, sharing memory with this panel."""
        return replace(self, start_s=self.start_s + first * self.step_s, values=self.values[:, first:stop])

    def select(self, rows: Sequence[int]) -> "Panel":
        return replace(self, names=tuple(self.names[row] for row in rows), values=self.values[list(rows)])
