"""Align series, which may end years apart, on common grids for forecasting and training."""

from collections.abc import Callable, Iterator, Mapping

import numpy as np

from glnode.daemon.steps import Steps
from glnode.series.panel import Panel

_WEEK_S = 7 * 86_400
_BATCH_CELLS = 2_000_000
_TRAINING_CELLS = 8_000_000
_ENDED_FRACTION = 0.9  # of all steps, which belong to series that end by the training panel's end


def _build_panel(series: Mapping[str, Steps], step_s: int, timezone: str) -> Panel:
    first = min((steps.first for steps in series.values()), default=0)
    stop = max((steps.stop for steps in series.values()), default=0)
    dtype = np.result_type(np.float32, *{steps.values.dtype for steps in series.values()})
    values = np.full((len(series), stop - first), np.nan, dtype)
    for row, steps in enumerate(series.values()):
        values[row, steps.first - first : steps.stop - first] = steps.values
    return Panel(tuple(series), first * step_s, step_s, values, timezone)


def iter_panels(series: Mapping[str, Steps], step_s: int, timezone: str) -> Iterator[Panel]:
    """Yield panels of bounded size that together contain every series at its true times."""
    batch: dict[str, Steps] = {}
    first = 0
    for name, steps in sorted(series.items(), key=lambda item: item[1].stop):
        if batch and (steps.stop - min(first, steps.first)) * (len(batch) + 1) > _BATCH_CELLS:
            yield _build_panel(batch, step_s, timezone)
            batch = {}
        first = min(first, steps.first) if batch else steps.first
        batch[name] = steps
    if batch:
        yield _build_panel(batch, step_s, timezone)


def build_training_panel(
    series: Mapping[str, Steps],
    window_steps: int,
    step_s: int,
    timezone: str,
    adjust: Callable[[Panel], Panel] | None = None,
) -> Panel:
    """Return one panel that ends where most of the data ends, since a learner validates on a panel's end.

    A series that ends elsewhere is shifted by whole weeks, which preserves its seasonality. A site too large
    for one panel contributes an even sample of its series. `adjust` is applied at the series' true times.
    """
    if not series:
        return _build_panel({}, step_s, timezone)
    names = sorted(series)
    firsts, stops = np.array([(series[name].first, series[name].stop) for name in names]).T
    order = np.argsort(stops)
    totals = (stops - firsts)[order].cumsum()
    stop = int(stops[order[np.searchsorted(totals, _ENDED_FRACTION * totals[-1])]])
    week = max(round(_WEEK_S / step_s), 1)
    period = week if 2 * week <= window_steps else 1
    shifts = np.round((stop - stops) / period).astype(np.int64) * period
    width = min(stop - int((firsts + shifts).min()), window_steps)
    stride = -(-len(names) * width // _TRAINING_CELLS)

    sample = {name: series[name] for name in names[::stride]}
    if adjust:
        for panel in map(adjust, iter_panels(dict(sample), step_s, timezone)):
            for name, values in zip(panel.names, panel.values, strict=True):
                sample[name] = Steps(panel.start_s // step_s, values)
    shifted = {}
    for (name, steps), shift in zip(sample.items(), shifts[::stride].tolist(), strict=True):
        steps = Steps(steps.first + shift, steps.values).slice_range(stop - window_steps, stop)
        if len(steps.values):
            shifted[name] = steps
    return _build_panel(shifted, step_s, timezone)
