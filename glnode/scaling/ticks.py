"""The tick grid that every policy is simulated on, and sliding windows over it."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from glnode.learning.distribution import Floats, Indices
from glnode.scaling.settings import SeriesPolicy

MAX_LOAD_AGE = 5  # the intervals after which an observation no longer counts as the present load


def get_tick_seconds(step_s: int) -> int:
    """Return the time between two decisions: one minute, if that divides the step."""
    return step_s if step_s % 60 else 60


def round_up_replicas(load: Floats) -> Floats:
    """Return the replicas that serve `load`. A rounding error in `load` does not add one."""
    return np.ceil(load * (1 - 1e-6))


@dataclass(frozen=True, eq=False)
class Bounds:
    """`min_replicas` and `max_replicas` of each series."""

    minimum: Floats
    maximum: Floats

    @classmethod
    def from_policies(cls, policies: Sequence[SeriesPolicy]) -> "Bounds":
        return cls(
            *np.array([(policy.min_replicas, policy.max_replicas) for policy in policies], np.float32).T
        )

    def clip(self, replicas: Floats) -> Floats:
        return np.minimum(np.maximum(replicas, self.minimum), self.maximum)


def sample_load(values: Floats, interval_s: int, offsets_s: Indices) -> tuple[Floats, Floats]:
    """Return the load during each tick, and the latest load observed before it. NaN means unknown.

    `values` is (intervals, series). `offsets_s`, (ticks, series), is each tick's time from their start.
    """
    indices = offsets_s // interval_s
    padded = np.concatenate([values, np.full((1, values.shape[1]), np.nan)])

    def read_values(rows: Indices) -> Floats:
        return np.take_along_axis(padded, np.where((rows >= 0) & (rows < len(values)), rows, -1), 0)

    present = read_values(indices - 1)
    for age in range(2, MAX_LOAD_AGE + 1):
        if not (is_missing := np.isnan(present)).any():
            break
        present = np.where(is_missing, read_values(indices - age), present)
    return read_values(indices), present


def reduce_windows(reduce: np.ufunc, values: Floats, width: int) -> Floats:
    """Return the idempotent `reduce` of every `width` consecutive ticks, in log2(`width`) passes."""
    covered = 1
    while covered < width:
        shift = min(covered, width - covered)
        values, covered = reduce(values[:-shift], values[shift:]), covered + shift
    return values


class SlidingMaximum:
    """The maximum of the last `width` arrays pushed, in constant amortized time (van Herk, Gil, Werman)."""

    def __init__(self, earlier: Floats) -> None:
        """`earlier` holds the `width` arrays before the first push, oldest first."""
        self._block = earlier.copy()
        self._index = len(earlier)

    def push(self, value: Floats) -> Floats:
        block = self._block
        if len(block) == 1:
            block[0] = value
            return value
        if self._index == len(block):
            self._suffixes = block.copy()
            for index in range(len(block) - 2, 0, -1):  # `accumulate` is far slower on the first axis
                np.maximum(self._suffixes[index + 1], block[index], out=self._suffixes[index])
            self._index, self._prefix = 0, value
        self._prefix = np.maximum(self._prefix, value)
        block[self._index] = value
        self._index += 1
        if self._index == len(block):
            return self._prefix
        return np.maximum(self._prefix, self._suffixes[self._index])

    def get_window(self) -> Floats:
        """Return the last `width` arrays, oldest first."""
        return np.roll(self._block, -self._index, 0)
