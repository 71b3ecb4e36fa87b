"""The backbone's inputs: windows of a series' history at many lags, as scale-free square roots.

One pass covers a block of BLOCK consecutive lead times. Shapes are noted without the batch axis.
"""

from dataclasses import dataclass
from itertools import pairwise
from typing import Protocol

from array_api_compat import array_namespace

from glnode.learning.distribution import KNOT_LEVELS
from glnode.learning.seasonal.arrays import (
    Array,
    compress_range,
    compute_masked_mean,
    concatenate_columns,
    make_constant,
)

BLOCK, MARGIN = 12, 2  # a lagged window extends MARGIN steps on both sides of the block
CONTEXT, RECENT, LONG_CONTEXT = 32, 128, 1024
MIN_OBSERVED_STEPS = 6  # within LONG_CONTEXT
SHAPE_COUNT = 3  # weekly shapes in the fleet prior

DAY_LAGS = (*range(1, 15), 21, 28, 35, 42, 49, 56, 0.5, 1.5)
HOUR_LAGS = (1, 2, 3, 4, 6, 8)
# The lag with the highest autocorrelation is taken from each band, so timers of any period are found.
PERIOD_BANDS = (2, 8, 16, 32, 64, 96, 128, 192, 256, 384, 512)
LAG_COUNT = len(DAY_LAGS) + len(HOUR_LAGS) + len(PERIOD_BANDS) - 1
TOKEN_COUNT = LAG_COUNT + SHAPE_COUNT

_FFT_LENGTH = LONG_CONTEXT + PERIOD_BANDS[-1]
_SUMMARY_LEVELS = (*KNOT_LEVELS, 0, 0.2, 1)
_MAX_LEVEL = 1000  # in units; beyond it, the distance from 0 has no effect
_MAX_DEVIATION = 100  # in units; a larger outlier increases the unit


class History(Protocol):
    """The data before the origins of a batch of forecasts. A position counts steps from the origin."""

    day_steps: Array  # float32
    week_position: Array  # float32 days from Monday 00:00 to the origin, in local time
    offset: Array  # the block's first lead time, counted from 0
    prior_weight: Array  # float32, from 0 (no prior) to 1

    def read_windows(self, starts: Array, width: int) -> Array:
        """Return (batch, n, width) values from `starts`, (batch, n), which are negative. NaN is a gap."""

    def read_prior(self, positions: Array) -> Array:
        """Return the prior's shapes, (batch, SHAPE_COUNT, n), at `positions`, (batch, n)."""

    def get_day_lags(self, day_counts: Array) -> Array:
        """Return the steps back to the same local time, `day_counts` days before the block."""


@dataclass(frozen=True)
class Inputs:
    """Values are (root - anchor) / unit, and are 0 where their mask is 0."""

    anchor: Array  # the root of the last observed value
    unit: Array  # the typical change of the root between steps; 0 for a constant series
    observed_count: Array
    level: Array  # anchor / unit
    recent: Array  # (CONTEXT,)
    recent_mask: Array
    windows: Array  # (TOKEN_COUNT, CONTEXT + BLOCK + 2 * MARGIN): before the origin, then around the block
    window_mask: Array
    metadata: Array  # (TOKEN_COUNT, columns)
    summary: Array  # (columns,): statistics of the long context
    empirical_knots: Array  # (2, KNOT_LEVELS): quantiles of the RECENT and of the LONG_CONTEXT values


def compute_prior_weight(history_days: Array) -> Array:
    """Return the prior's weight, which fades out once a series has a week of history."""
    return ((10 - history_days) / 3).clip(0, 1)


def build_inputs(history: History) -> Inputs:
    xp = array_namespace(history.offset)
    offset = history.offset[:, None]
    roots, mask = _convert_to_roots(history.read_windows(0 * offset - LONG_CONTEXT, LONG_CONTEXT)[:, 0])
    last_index = (mask * make_constant(range(LONG_CONTEXT), mask)).argmax(1)
    anchor = xp.take_along_axis(roots, last_index[:, None], axis=1)
    deviations = xp.astype(roots - anchor, xp.float32) * mask
    pair_mask = mask[:, 1:] * mask[:, :-1]
    changes = (deviations[:, 1:] - deviations[:, :-1]) * pair_mask
    magnitudes = xp.sqrt(abs(changes))  # so that one spike has little influence on the unit
    long_unit = (magnitudes.sum(1) / (pair_mask.sum(1) + 1e-6)) ** 2
    short_unit = compute_masked_mean(magnitudes[:, -CONTEXT:], pair_mask[:, -CONTEXT:]) ** 2

    autocorrelation = _compute_autocorrelation(xp.copysign(magnitudes, changes))
    lags = _select_lags(history, autocorrelation)
    effective_lags = lags * (offset // lags + 1)  # the first multiple that reaches before the origin
    lagged, lagged_mask = _read_lagged_windows(history, lags, effective_lags)
    lagged = xp.astype(lagged - anchor[..., None], xp.float32) * lagged_mask
    largest = xp.maximum(xp.max(abs(deviations), axis=1), xp.max(abs(lagged), axis=(1, 2)))
    unit = xp.maximum(0.7 * (long_unit + short_unit), largest / _MAX_DEVIATION)
    inverse_unit = (unit > 0) / (unit + (unit == 0))
    level = (xp.astype(anchor[:, 0], xp.float32) * inverse_unit).clip(max=_MAX_LEVEL)
    values = deviations * inverse_unit[:, None]

    shapes, shape_mask, shape_fit = _read_prior_windows(history, values, mask, level)
    quantiles = [_compute_quantiles(values[:, -width:], mask[:, -width:]) for width in (RECENT, LONG_CONTEXT)]
    target_position = history.week_position + (xp.astype(history.offset, xp.float32) + 6) / history.day_steps
    observed_count = mask.sum(1)
    scalars = [
        xp.log(level + 0.1) / 2,
        xp.log(history.day_steps / 96),
        xp.log(observed_count + 1) - 6,
        xp.log(1 + xp.astype(history.offset, xp.float32) / BLOCK),
        target_position - history.week_position,
        xp.astype(target_position % 7 >= 5, xp.float32),
        xp.log(long_unit * inverse_unit + 0.01),
        xp.log(short_unit * inverse_unit + 0.01),
        compute_masked_mean(xp.astype(changes == 0, xp.float32), pair_mask),
        history.prior_weight,
    ]
    pooled = [_pool_steps(values[:, -width:], mask[:, -width:], 16) for width in (RECENT, LONG_CONTEXT)]
    volatility = _pool_steps(magnitudes[:, -512:], pair_mask[:, -512:], 16) * xp.sqrt(inverse_unit)[:, None]
    summary = [
        *scalars,
        compress_range(xp.concat([values[:, -2 * CONTEXT :], *pooled, *quantiles], axis=1)),
        mask[:, -8:],
        xp.log(volatility + 0.2),
        3 * autocorrelation[:, 1:25],
    ]
    correlation = xp.take_along_axis(autocorrelation, lags.clip(max=PERIOD_BANDS[-1]), axis=1)
    correlation = xp.concat([3 * correlation * (lags <= PERIOD_BANDS[-1]), shape_fit], axis=1)
    return Inputs(
        anchor=anchor[:, 0],
        unit=unit,
        observed_count=observed_count,
        level=level,
        recent=values[:, -CONTEXT:],
        recent_mask=mask[:, -CONTEXT:],
        windows=xp.concat([lagged * inverse_unit[:, None, None], shapes], axis=1),
        window_mask=xp.concat([lagged_mask, shape_mask], axis=1),
        metadata=_describe_tokens(history, effective_lags, target_position, correlation),
        summary=concatenate_columns(summary, 1),
        empirical_knots=xp.stack(quantiles, axis=1)[..., : len(KNOT_LEVELS)],
    )


def _convert_to_roots(values: Array) -> tuple[Array, Array]:
    """Return the square roots, with 0 for a gap, and the float32 mask of observed values."""
    xp = array_namespace(values)
    return xp.sqrt(xp.fmax(values, make_constant((0,), values))), xp.astype(values == values, xp.float32)


def _compute_autocorrelation(changes: Array) -> Array:
    xp = array_namespace(changes)
    spectrum = xp.fft.rfft(changes, n=_FFT_LENGTH)
    covariance = xp.fft.irfft(spectrum * xp.conj(spectrum), n=_FFT_LENGTH)[:, : PERIOD_BANDS[-1] + 1]
    return covariance / (covariance[:, :1] + 1e-30)


def _select_lags(history: History, autocorrelation: Array) -> Array:
    """Return LAG_COUNT lags in steps: days, hours and detected periods."""
    xp = array_namespace(autocorrelation)
    hours = xp.round(history.day_steps[:, None] / 24 * make_constant(HOUR_LAGS, history.day_steps))
    # Of equal peaks, FFT rounding would choose any. The slope makes it the shortest lag.
    scores = autocorrelation - 1e-5 * make_constant(range(PERIOD_BANDS[-1] + 1), autocorrelation)
    bands = pairwise(PERIOD_BANDS)
    periods = xp.stack([low + scores[:, low:high].argmax(1) for low, high in bands], axis=1)
    # A period of a day or more follows local time across a clock change, as the day lags do.
    period_days = xp.astype(periods, xp.float32) / history.day_steps[:, None]
    periods = xp.where(period_days >= 1, history.get_day_lags(period_days), periods)
    days = history.get_day_lags(make_constant(DAY_LAGS, history.day_steps))
    return xp.concat([days, xp.astype(hours, xp.int64), periods], axis=1).clip(min=1)


def _read_lagged_windows(history: History, lags: Array, effective_lags: Array) -> tuple[Array, Array]:
    """Return roots and mask. A position at or after the origin moves back by further multiples of its lag."""
    xp = array_namespace(lags)
    leads = history.offset[:, None, None] + make_constant(range(-MARGIN, BLOCK + MARGIN), lags)
    positions = leads - effective_lags[..., None]
    overrun = xp.astype(positions + 1, xp.float32).clip(min=0)
    positions = positions - lags[..., None] * xp.astype(xp.ceil(overrun / lags[..., None]), xp.int64)
    block = history.read_windows(positions.reshape(len(lags), -1), 1).reshape(positions.shape)
    return _convert_to_roots(
        xp.concat([history.read_windows(-effective_lags - CONTEXT, CONTEXT), block], axis=2)
    )


def _read_prior_windows(history: History, values: Array, mask: Array, level: Array) -> tuple[Array, ...]:
    """Return the prior's shapes scaled to the recent values, their mask, and the log error of each fit."""
    xp = array_namespace(values)
    offset = history.offset[:, None]
    past = 0 * offset + make_constant(range(-RECENT, 0), offset)
    block = offset + make_constant(range(-MARGIN, BLOCK + MARGIN), offset)
    shapes = history.read_prior(xp.concat([past, block], axis=1))
    recent, mask = (values[:, -RECENT:] + level[:, None])[:, None], mask[:, None, -RECENT:]
    scale = compute_masked_mean(recent, mask) / (compute_masked_mean(shapes[..., :RECENT], mask) + 1e-6)
    weight = history.prior_weight[:, None, None] * (mask.sum(2) > 0)[..., None]
    fit = xp.log(compute_masked_mean(abs(shapes[..., :RECENT] * scale[..., None] - recent), mask) + 0.1)
    windows = shapes[..., RECENT - CONTEXT :] * scale[..., None] - level[:, None, None]
    windows = windows.clip(-3 * _MAX_DEVIATION, 3 * _MAX_DEVIATION) * weight
    return windows, xp.broadcast_to(weight, windows.shape), fit * weight[..., 0]


def _compute_quantiles(values: Array, mask: Array) -> Array:
    xp = array_namespace(values)
    ordered = xp.sort(values + (1 - mask) * 1e4, axis=1, stable=False)  # gaps sort last
    counts = mask.sum(1)[:, None]
    indices = xp.round((counts - 1).clip(min=0) * make_constant(_SUMMARY_LEVELS, values))
    return xp.take_along_axis(ordered, xp.astype(indices, xp.int64), axis=1) * (counts > 0)


def _pool_steps(values: Array, mask: Array, count: int) -> Array:
    """Return `count` means of consecutive values, which are 0 where `mask` is."""
    shape = (len(values), count, -1)
    return values.reshape(shape).sum(2) / (mask.reshape(shape).sum(2) + 1e-6)


def _describe_tokens(history: History, lags: Array, target_position: Array, correlation: Array) -> Array:
    xp = array_namespace(lags)
    steps = xp.astype(lags, xp.float32)
    days = steps / history.day_steps[:, None]
    is_weekend = (target_position[:, None] - days) % 7 >= 5
    flags = [
        abs((days + 3.5) % 7 - 3.5) < 0.05,
        is_weekend,
        is_weekend == (target_position % 7 >= 5)[:, None],
        abs((days * 24 + 0.5) % 1 - 0.5) < 0.004,
    ]
    columns = xp.stack([xp.log(steps) / 2 - 3, *(xp.astype(flag, xp.float32) for flag in flags)], axis=2)
    columns = xp.concat([columns, 0 * columns[:, :SHAPE_COUNT]], axis=1)
    return xp.concat([columns, correlation[..., None]], axis=2)
