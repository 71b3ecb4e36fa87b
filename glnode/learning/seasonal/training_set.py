"""A bounded sample of a site's history, from which the adapter and the prior learn."""

from dataclasses import dataclass

import numpy as np

from glnode.learning.distribution import Floats
from glnode.learning.seasonal.adapter import Examples
from glnode.learning.seasonal.inference import forecast_blocks
from glnode.learning.seasonal.inputs import BLOCK
from glnode.learning.seasonal.prior import compute_site_shapes
from glnode.learning.windows import DAY_S, read_windows
from glnode.series.panel import Panel

_LEADS_PER_BLOCK = 4  # neighbouring lead times add little information
_LATER_BLOCK_PROBABILITY = 0.15
_VALIDATION_FRACTION = 0.2
_MIN_HISTORY_STEPS = 24
_STALE_FRACTION = 0.05
_MAX_TARGET = 1000  # in units


@dataclass(frozen=True)
class TrainingSet:
    training: Examples | None
    validation: Examples | None
    shapes: Floats  # the series' weekly shapes
    block_count: int  # the forecasts that the examples come from


@dataclass(frozen=True)
class Fingerprint:
    """Enough of a panel to tell when its training set is out of date."""

    names: frozenset[str]
    end_s: int
    duration_s: int
    totals: Floats  # the count and the sum of its values

    @classmethod
    def from_panel(cls, panel: Panel) -> "Fingerprint":
        is_observed, duration_s = ~np.isnan(panel.values), panel.steps * panel.step_s
        totals = np.array([np.count_nonzero(is_observed), panel.values.sum(where=is_observed, dtype=float)])
        return cls(frozenset(panel.names), panel.start_s + duration_s, duration_s, totals)

    def is_outdated_by(self, current: "Fingerprint") -> bool:
        return (
            not self.names <= current.names
            or abs(current.end_s - self.end_s) > _STALE_FRACTION * self.duration_s
            or bool((abs(current.totals - self.totals) > _STALE_FRACTION * self.totals).any())
        )


def sample_training_set(panel: Panel, capacity: int, rng: np.random.Generator) -> TrainingSet:
    """Return examples from up to `capacity` origins."""
    shapes = compute_site_shapes(panel)
    cells = rng.choice(panel.values.size, min(panel.values.size, 16 * capacity), replace=False)
    rows, origins = np.divmod(cells, max(panel.steps, 1))
    probes = read_windows(panel.values, rows[:, None], origins[:, None] - [0, _MIN_HISTORY_STEPS], 1)
    usable = np.flatnonzero(~np.isnan(probes).any(axis=(1, 2)))
    # Later origins have longer histories, like the forecasts that are served, so they are preferred.
    usable = usable[np.argsort(rng.exponential(size=len(usable)) / origins[usable])[:capacity]]
    if not len(usable):
        return TrainingSet(None, None, shapes, 0)
    rows, origins = rows[usable], origins[usable]
    later_offsets = BLOCK * (max(2 * DAY_S / panel.step_s / BLOCK, 4) ** rng.random(len(rows))).astype(
        np.int64
    )
    offsets = later_offsets * (rng.random(len(rows)) < _LATER_BLOCK_PROBABILITY)
    blocks = forecast_blocks(panel, rows, origins, offsets, BLOCK, None)

    loads = read_windows(panel.values, rows, origins + offsets, BLOCK)
    units = np.where(blocks.unit > 0, blocks.unit, np.nan)[:, None]
    targets = ((np.sqrt(loads) - blocks.anchor[:, None]) / units).clip(-_MAX_TARGET, _MAX_TARGET)
    weights = np.repeat(_compute_block_weights(rows, blocks.unit, blocks.anchor), BLOCK)
    examples = Examples(
        blocks.features,
        targets.astype(np.float32).reshape(-1, 1),
        (loads == 0).reshape(-1, 1),
        weights.astype(np.float32)[:, None],
    )

    is_selected = ~np.isnan(targets) & (rng.random(targets.shape) < _LEADS_PER_BLOCK / BLOCK)
    is_validation = rng.random((len(rows), 1)) < _VALIDATION_FRACTION
    training, validation = (
        examples[(is_selected & side).ravel()] for side in (~is_validation, is_validation)
    )
    return TrainingSet(training or None, validation or None, shapes, int(is_selected.any(axis=1).sum()))


def _compute_block_weights(rows: np.ndarray, units: Floats, anchors: Floats) -> Floats:
    """Return each block's unit of load relative to its series' mean, so that busy periods count for more."""
    scales = np.nan_to_num(units * (anchors + units))
    series = np.unique(rows, return_inverse=True)[1]
    means = np.bincount(series, scales) / np.bincount(series)
    return np.sqrt(scales / np.where(means > 0, means, 1)[series]).clip(max=3)
