"""One series' values on the node's grid."""

from dataclasses import dataclass
from typing import Any

import numpy as np
from numpy.typing import DTypeLike, NDArray

_SPARE_STEPS = 128  # appended in place before the array is copied


@dataclass(frozen=True, eq=False, slots=True)
class Steps:
    """One series' values, which are immutable. Step k starts at Unix time `k * step_s`."""

    first: int
    values: NDArray[np.floating[Any]]  # NaN is a gap; neither end is one
    # Two of one lineage are equal where they overlap, except perhaps in the last step of the overlap.
    lineage: object | None = None

    @classmethod
    def trim_gaps(
        cls, first: int, values: NDArray[np.floating[Any]], lineage: object | None = None
    ) -> "Steps":
        """Return `values`, which start at step `first`, without the gaps at both ends."""
        if len(values) and (values[0] != values[0] or values[-1] != values[-1]):
            is_known = values == values
            start, stop = int(is_known.argmax()), len(values) - int(is_known[::-1].argmax())
            return cls(first + start, values[start:stop], lineage) if is_known[start] else NO_STEPS
        return cls(first, values, lineage)

    @property
    def stop(self) -> int:
        return self.first + len(self.values)

    def get_spacing(self) -> int:
        """Return the distance between values, in steps, if the last 12 are evenly spaced, else 1."""
        intervals = np.diff(np.flatnonzero(~np.isnan(self.values))[-12:])
        return int(intervals[0]) if len(intervals) == 11 and (intervals == intervals[0]).all() else 1

    def is_equal_to(self, other: "Steps") -> bool:
        if (self.first, self.stop) != (other.first, other.stop):
            return False
        if self.lineage is other.lineage is not None and len(self.values):
            return bool(self.values[-1] == other.values[-1])
        return self.values.tobytes() == other.values.tobytes()

    def continues(self, earlier: "Steps") -> bool:
        """Return whether these are `earlier` with steps appended. A late point may have changed its last."""
        if self.first < earlier.first:
            return False
        if self.lineage is earlier.lineage is not None and self.stop >= earlier.stop:
            return True
        shared = self.first, earlier.stop - 1
        return self.slice_range(*shared).is_equal_to(earlier.slice_range(*shared))

    def slice_range(self, first: int, stop: int) -> "Steps":
        if first <= self.first and stop >= self.stop:
            return self
        first = max(first, self.first)
        return Steps.trim_gaps(
            first, self.values[first - self.first : max(stop - self.first, 0)], self.lineage
        )


NO_STEPS = Steps(0, np.empty(0))


class StepBuffer:
    """The last `max_length` steps of a series. An append shares the array of the earlier `Steps`."""

    __slots__ = ("_array", "_array_first", "_max_length", "steps")

    def __init__(self, max_length: int, dtype: DTypeLike, steps: Steps = NO_STEPS) -> None:
        self.steps, self._max_length = steps, max_length
        self._array, self._array_first = np.empty(0, dtype), 0

    def replace_tail(self, first: int, values: NDArray[np.float64]) -> None:
        """Replace all steps from `first` on with `values`."""
        old, array, stop = self.steps, self._array, first + len(values)
        old_stop = old.first + len(old.values)
        start = max(min(old.first, first) if len(old.values) else first, stop - self._max_length)
        is_appended = first >= old_stop
        keeps_lineage = is_appended
        if old.first <= first < old_stop <= stop:
            replaced = old.values[first - old.first :]
            added = values[: len(replaced)].astype(array.dtype)
            is_appended = replaced.tobytes() == added.tobytes()
            keeps_lineage = is_appended or (
                replaced[:-1].tobytes() == added[:-1].tobytes() and added[-1] >= 0
            )
        if not (is_appended and len(old.values) and stop <= self._array_first + len(array)):
            retained = old.slice_range(start, first)
            array = np.full(stop - start + _SPARE_STEPS, np.nan, array.dtype)
            array[retained.first - start :][: len(retained.values)] = retained.values
            self._array, self._array_first = array, start
        if first < start:
            first, values = start, values[start - first :]
        array[first - self._array_first : stop - self._array_first] = values
        lineage = old.lineage if keeps_lineage and old.lineage else object()
        self.steps = Steps.trim_gaps(
            start, array[start - self._array_first : stop - self._array_first], lineage
        )
