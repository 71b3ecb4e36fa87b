"""Forecast the series of a pandas frame with the pretrained model, in the caller's process."""

import operator
import warnings
from collections.abc import Iterable, Iterator

import numpy as np
import pandas as pd

from glnode.common.errors import InputError
from glnode.learning.distribution import DEFAULT_LEVELS, Distribution, Indices, validate_level
from glnode.learning.factory import make_forecaster
from glnode.learning.monitor import Monitor
from glnode.learning.settings import LearningSettings
from glnode.library.frames import FrameError, parse_frame
from glnode.library.time_grid import Frequency, TimeGrid, build_time_grid
from glnode.protocol.learner import Model
from glnode.series.panel import Panel

_CALIBRATION_STEPS = 128  # covers the recent origins that `Monitor` replays
_MAX_PANEL_VALUES = 2**23
_MAX_SCORED_HORIZON = 96  # the limit of `learning.horizon`


def forecast(
    frame: pd.DataFrame | pd.Series,
    horizon: int = 12,
    quantiles: Iterable[float] | float | None = None,
    *,
    freq: Frequency | None = None,
    calibrate: bool = False,
    id_col: str = "unique_id",
    time_col: str = "ds",
    target_col: str = "y",
) -> pd.DataFrame:
    """Forecast each series for `horizon` steps after its last value.

    Args:
        frame: Long, with the columns `unique_id`, `ds` and `y`; or wide, with times in the index or in a
            column and one column for each series. Absent rows and NaN are gaps.
        horizon: The number of steps, up to 48 hours, or 96 steps if that is longer.
        quantiles: Levels from 0.001 to 0.999 to add to 0.1, 0.5 and 0.9.
        freq: The step as a pandas frequency, such as `"15min"`. By default it is the spacing of the rows.
        calibrate: Backtest each series on its recent steps, as a node does, to adjust the quantiles and to
            use a baseline where that was more accurate. This takes about 100 forecasts for each series.
        id_col, time_col, target_col: The column names of a long frame. The result uses the first two.

    Returns:
        One row for each series and step, with the columns `unique_id`, `ds`, `mean`, `q10`, `q50`, `q90`
        and any further quantiles, such as `q99.9`. Ids and times have the types of the input.

    Raises:
        ValueError: If `frame` or an argument is invalid.
    """
    levels = parse_levels(quantiles)
    if (horizon := operator.index(horizon)) < 1:
        raise FrameError(f"horizon must be at least 1, not {horizon}")
    rows = parse_frame(frame, id_col, time_col, target_col)
    grid = build_time_grid(rows, freq)
    settings = LearningSettings(horizon=min(horizon, _MAX_SCORED_HORIZON))
    forecaster = make_forecaster(settings, grid.step_s, seed=0)
    if horizon > forecaster.max_horizon:
        raise FrameError(
            f"horizon is {horizon:,}, and the limit is {forecaster.max_horizon:,} steps of {grid.step_s} s"
        )

    origins, has_values = _find_origins(grid)
    if not has_values.all():
        first = rows.ids.tolist()[has_values.argmin()]
        message = f"Series with no values get NaN forecasts: {(~has_values).sum():,}, the first is {first!r}."
        warnings.warn(message, stacklevel=2)
    monitor, model = Monitor(forecaster, settings), Model(forecaster.initial_weights(), 0)
    distribution = Distribution.create_empty(len(origins), horizon)
    history_steps = forecaster.lookback + _CALIBRATION_STEPS * calibrate
    for series, panel in _iterate_panels(grid, np.flatnonzero(has_values), origins, history_steps):
        # One series at a time gets the full replay, so its forecast does not depend on the other series.
        for row in range(len(series)) if calibrate else ():
            monitor.refresh(model, panel.select([row]))
        distribution[series] = monitor.forecast(model, panel, horizon)

    times_s = (origins[:, None] + np.arange(horizon)) * grid.step_s + grid.phases_s[:, None]
    columns = {name: values.ravel() for name, values in distribution.get_columns(levels).items()}
    return pd.DataFrame(
        {id_col: rows.ids.repeat(horizon), time_col: grid.restore_times(times_s.ravel()), **columns}
    )


def parse_levels(quantiles: Iterable[float] | float | None) -> list[float]:
    """Return the default levels and `quantiles`, sorted."""
    requested = [] if quantiles is None else quantiles if isinstance(quantiles, Iterable) else [quantiles]
    try:
        # Rounding merges a level such as 0.30000000000000004 with the one that has the same column name.
        return sorted({*DEFAULT_LEVELS, *(validate_level(round(float(level), 8)) for level in requested)})
    except InputError as error:
        raise FrameError(str(error)) from None


def _find_origins(grid: TimeGrid) -> tuple[Indices, np.ndarray]:
    """Return the step after each series' last value, or last row if it has none, and which have a value."""
    last_rows = grid.bounds[1:] - 1
    has_values = np.ones(len(last_rows), bool)
    for index in np.flatnonzero(np.isnan(grid.values[last_rows])):
        observed = np.flatnonzero(grid.values[grid.bounds[index] : grid.bounds[index + 1]] >= 0)
        has_values[index] = len(observed) > 0
        last_rows[index] = grid.bounds[index] + observed[-1] if len(observed) else last_rows[index]
    return grid.steps[last_rows] + 1, has_values


def _iterate_panels(
    grid: TimeGrid, series: Indices, origins: Indices, history_steps: int
) -> Iterator[tuple[Indices, Panel]]:
    """Yield panels of series that share a phase and end at similar times, which bounds their size."""
    keys = pd.DataFrame({"phase": grid.phases_s[series], "period": origins[series] // history_steps})
    batch_size = max(1, _MAX_PANEL_VALUES // (2 * history_steps))
    for (phase_s, _), positions in keys.groupby(["phase", "period"]).indices.items():
        for start in range(0, len(positions), batch_size):
            batch = series[positions[start : start + batch_size]]
            first = int(np.maximum(origins[batch] - history_steps, grid.steps[grid.bounds[batch]]).min())
            values = np.full((len(batch), int(origins[batch].max()) - first), np.nan)
            for output, index in zip(values, batch.tolist(), strict=True):
                rows = slice(grid.bounds[index], grid.bounds[index + 1])
                steps = grid.steps[rows]
                window = slice(*steps.searchsorted([origins[index] - history_steps, origins[index]]))
                output[steps[window] - first] = grid.values[rows][window]
            start_s = first * grid.step_s + int(phase_s)
            yield batch, Panel(tuple(map(str, batch)), start_s, grid.step_s, values, grid.timezone)
