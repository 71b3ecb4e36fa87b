"""The fleet's seasonal prior: weekly shapes in local time, stored among the gossiped weights.

A shape is the square root of the load, relative to its weekly mean. It has one weight for each hour of the
week, and one for each quarter hour of the day, which holds the pattern inside the hours.
"""

from functools import cached_property

import numpy as np
from numpy.typing import NDArray

from glnode.learning.distribution import Floats
from glnode.learning.seasonal.inputs import SHAPE_COUNT
from glnode.learning.windows import DAY_S, get_local_time_s, shift_back_days
from glnode.series.panel import Panel

_WEEK_HOURS, _DAY_SLOTS, _SLOT_S = 168, 96, 900
_WEEK_MINUTES = 60 * _WEEK_HOURS
SHAPE_SIZE = _WEEK_HOURS + _DAY_SLOTS
PRIOR_SIZE = SHAPE_COUNT * SHAPE_SIZE
FLAT_SHAPE = np.concatenate([np.ones(_WEEK_HOURS), np.zeros(_DAY_SLOTS)]).astype(np.float32)

MIN_DAY_COUNT = 3  # every value is a median over at least this many days, so it reveals no single day
_DAY_COUNT, _MAX_SERIES = 42, 64
_MAX_VALUE = 4
_TYPICAL_DISTANCE = 0.4  # of an honest fleet from one of its sites; 1 is that of an unrelated shape
_FULL_STRENGTH_DEVIATION = 0.005

# The second shape is the mean of sites with more evening and weekend load than the fleet's, and the third
# is that of the other sites.
_HOURS = np.arange(_WEEK_HOURS)
_IS_LEISURE = (_HOURS >= 5 * 24) | (_HOURS % 24 >= 18)
_LEISURE_CONTRAST = np.where(_IS_LEISURE, 1 / _IS_LEISURE.sum(), -1 / (~_IS_LEISURE).sum())
_MEMBERSHIP_WIDTH = 0.03


class Prior:
    """A view of PRIOR_SIZE weights."""

    def __init__(self, weights: Floats) -> None:
        self._shapes = weights.reshape(SHAPE_COUNT, SHAPE_SIZE)
        # A flat prior is the initial one, and says nothing about the fleet.
        self.strength = min(float(np.std(self._shapes[0] - FLAT_SHAPE)) / _FULL_STRENGTH_DEVIATION, 1)

    def get_values(self, week_positions: Floats) -> Floats:
        """Return (SHAPE_COUNT, *week_positions.shape). A position is in days from Monday 00:00."""
        return self._minute_table.take(np.rint(week_positions * 1440).astype(int), axis=1, mode="wrap")

    @cached_property
    def _minute_table(self) -> Floats:
        minutes = np.arange(_WEEK_MINUTES, dtype=float)
        table = [
            _interpolate_slots(shape[:_WEEK_HOURS], 60, minutes)
            + _interpolate_slots(shape[_WEEK_HOURS:], 15, minutes)
            for shape in self._shapes
        ]
        return np.array(table, np.float32).clip(0.02, _MAX_VALUE)

    def move_towards(self, site_shapes: Floats, rate: float) -> Floats:
        """Return the weights moved by the fraction `rate` towards a site's shapes, (series, SHAPE_SIZE)."""
        leisure = (site_shapes - self._shapes[0])[:, :_WEEK_HOURS] @ _LEISURE_CONTRAST
        side = np.tanh(leisure / _MEMBERSHIP_WIDTH)
        memberships = np.stack([np.ones_like(side), 1 + side, 1 - side]) / len(site_shapes)
        steps = memberships @ site_shapes - memberships.sum(axis=1, keepdims=True) * self._shapes
        return (self._shapes + rate * steps).astype(np.float32).ravel()

    def compute_penalty(self, site_shapes: Floats) -> float:
        """Return a factor on the loss, 1 or more, by which the protocol's guards judge the prior.

        It rises steeply for weights that cannot be an average of shapes. It rises slowly with the distance
        from `site_shapes`, since an honest fleet may be unlike the site.
        """
        weekly, daily = self._shapes[:, :_WEEK_HOURS], self._shapes[:, _WEEK_HOURS:]
        violation = (np.abs(weekly - _MAX_VALUE / 2) - _MAX_VALUE / 2).clip(min=0).mean()
        violation += (np.abs(weekly.mean(axis=1) - 1) - 0.1).clip(min=0).max()
        violation += (np.abs(daily).mean(axis=1) - 0.5).clip(min=0).max()
        if not len(site_shapes):
            return float(1 + 10 * violation)
        fleet, site = self._shapes - FLAT_SHAPE, site_shapes.mean(axis=0) - FLAT_SHAPE
        distance = np.mean((fleet - site) ** 2) / (np.mean(fleet**2) + np.mean(site**2) + 1e-4)
        return float((1 + 10 * violation) * (1 + max(distance - _TYPICAL_DISTANCE, 0)) ** 0.15)


def compute_site_shapes(panel: Panel) -> Floats:
    """Return the shapes, (series, SHAPE_SIZE), of those series that have load and enough days of data."""
    rows = np.arange(len(panel.names))[:: max(len(panel.names) // _MAX_SERIES, 1)]
    if not panel.steps or not len(rows):
        return np.empty((0, SHAPE_SIZE), np.float32)
    [last_day], [last_second] = divmod(get_local_time_s(panel, np.array([panel.steps - 1])), DAY_S)
    slot_columns = panel.steps - 1 + (np.arange(_DAY_SLOTS + 1) * _SLOT_S - last_second) // panel.step_s
    ages = np.arange(_DAY_COUNT)
    edges = shift_back_days(panel, slot_columns, ages[:, None])
    starts, stops = edges[:, :-1], np.maximum(edges[:, 1:], edges[:, :-1] + 1)
    days = np.array([_average_slots(np.sqrt(panel.values[row], dtype=float), starts, stops) for row in rows])

    weekdays = (last_day + 3 - ages) % 7
    daily = _compute_median_day(days, np.nan)
    day_types = [_compute_median_day(days[:, (weekdays >= 5) == is_weekend], daily) for is_weekend in (0, 1)]
    week = np.stack(
        [_compute_median_day(days[:, weekdays == day], day_types[day >= 5]) for day in range(7)], 1
    )
    week = week[week.sum(axis=(1, 2)) > 0]  # also false for NaN
    week = (week / week.mean(axis=(1, 2), keepdims=True)).clip(max=_MAX_VALUE)
    weekly = week.reshape(len(week), _WEEK_HOURS, 4).mean(axis=2)
    weekly += 1 - weekly.mean(axis=1, keepdims=True)  # restores what clipping removed
    inside_hours = week.mean(axis=1)
    for row, hours in zip(inside_hours, inside_hours.reshape(len(week), 24, 4).mean(axis=2), strict=True):
        row -= _interpolate_slots(hours, 60, 15 * np.arange(_DAY_SLOTS) + 7.5) if panel.step_s < 3600 else row
    return np.concatenate([weekly.clip(max=_MAX_VALUE), inside_hours], axis=1, dtype=np.float32)


def _interpolate_slots(values: Floats, slot_minutes: int, minutes: np.ndarray) -> NDArray[np.float64]:
    """Return the periodic linear interpolation of `values`, which lie at the centers of their slots."""
    centers = (np.arange(len(values)) + 0.5) * slot_minutes
    return np.interp(minutes, centers, values, period=len(values) * slot_minutes)


def _average_slots(values: Floats, starts: np.ndarray, stops: np.ndarray) -> Floats:
    sums, counts = (np.concatenate([[0], np.nancumsum(each)]) for each in (values, ~np.isnan(values)))
    starts, stops = starts.clip(0, len(values)), stops.clip(0, len(values))
    slot_counts = counts[stops] - counts[starts]
    return (sums[stops] - sums[starts]) / np.where(slot_counts > 0, slot_counts, np.nan)


def _compute_median_day(days: Floats, default: Floats | float) -> Floats:
    """Return each slot's median over axis 1, or `default` where it has fewer than MIN_DAY_COUNT values."""
    counts = (~np.isnan(days)).sum(axis=1, keepdims=True)
    ordered = np.sort(days, axis=1)
    middle = [np.take_along_axis(ordered, index.clip(min=0), 1) for index in ((counts - 1) // 2, counts // 2)]
    return np.where(counts[:, 0] >= MIN_DAY_COUNT, (middle[0] + middle[1])[:, 0] / 2, default)
