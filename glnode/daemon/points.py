"""A batch of observations to write, and the result of writing it."""

from collections.abc import Sequence
from dataclasses import dataclass, field, replace
from typing import Any

import numpy as np
from numpy.typing import NDArray

from glnode.series.observations import SECOND_US, format_times, quote_text
from glnode.series.panel import Panel
from glnode.series.settings import Rule


@dataclass(frozen=True, eq=False)
class Points:
    """Observations in columns. Of two with the same series and interval, the later one counts."""

    names: Sequence[str]
    series: NDArray[np.integer]  # indices into `names`
    times_us: NDArray[np.int64]
    values: NDArray[np.float64]  # NaN deletes what is stored at that time
    rule: Rule | None = None  # becomes the rule of these series
    durations_us: NDArray[np.int64] | int | None = None  # None: the sender stated no interval
    flags: NDArray[np.integer] | int = 0  # SPARSE and POINT of `glnode.series.intervals`, with `durations_us`
    # For each name, what its values are if their unit says so. It becomes the rule of a new series only.
    unit_rules: Sequence[Rule | None] | None = None

    @classmethod
    def from_panel(cls, panel: Panel, rule: Rule | None = None) -> "Points":
        """Return an observation that covers each step of `panel` that has a value."""
        rows, columns = np.nonzero(~np.isnan(panel.values))
        times_us = panel.times_s[columns] * SECOND_US
        return cls(panel.names, rows, times_us, panel.values[rows, columns], rule, panel.step_s * SECOND_US)

    def __len__(self) -> int:
        return len(self.values)

    def __getitem__(self, rows: NDArray[np.bool_]) -> "Points":
        columns: dict[str, Any] = {
            name: column[rows] for name, column in vars(self).items() if isinstance(column, np.ndarray)
        }
        return replace(self, **columns)

    def describe_row(self, row: int) -> str:
        timestamp = format_timestamp(self.times_us[row] // SECOND_US)
        return f"{quote_text(self.names[self.series[row]])} at {timestamp}"


@dataclass
class WriteResult:
    """The outcome of one batch, or the sum of several."""

    accepted: int = 0
    series: set[str] = field(default_factory=set)
    created: set[str] = field(default_factory=set)  # those of `series` that had no history on disk
    rejected_names: set[str] = field(default_factory=set)  # skipped because of history.max_series
    skips: dict[str, tuple[int, str]] = field(default_factory=dict)  # cause: the count, and the first point
    warnings: list[str] = field(default_factory=list)

    @property
    def skipped(self) -> int:
        return sum(count for count, _ in self.skips.values())

    @property
    def notes(self) -> list[str]:
        """The messages for the sender."""
        return self.warnings + [
            f"Skipped {count:,} point{'s' * (count > 1)}: {cause}. The first is {first}."
            for cause, (count, first) in self.skips.items()
        ]

    def record_skips(self, points: Points, mask: NDArray[np.bool_], cause: str) -> bool:
        """Count the rows of `points` that `mask` selects, and return whether there are any."""
        if count := int(np.count_nonzero(mask)):
            self.skips[cause] = count, points.describe_row(int(mask.argmax()))
        return bool(count)

    def add(self, other: "WriteResult") -> None:
        self.accepted += other.accepted
        self.series |= other.series
        self.created |= other.created
        self.rejected_names |= other.rejected_names
        self.warnings += other.warnings
        for cause, (count, first) in other.skips.items():
            earlier_count, first = self.skips.get(cause, (0, first))
            self.skips[cause] = earlier_count + count, first


def format_timestamp(time_s: float) -> str:
    return format_times([int(time_s)])[0]


def format_duration(duration_s: float) -> str:
    """Format a duration as a setting gives it: 90s, 15m, 400d."""
    for unit, size_s in (("d", 86_400), ("h", 3600), ("m", 60)):
        if duration_s >= size_s and duration_s % size_s == 0:
            return f"{duration_s // size_s:.0f}{unit}"
    return f"{duration_s:.0f}s"
