"""A pool of synthetic series in flat buffers, and random batches of forecasts from it."""

import math
from dataclasses import dataclass, replace

import torch
from torch import Tensor

from glnode.learning.pretraining.generator import generate_workloads
from glnode.learning.pretraining.sampler import FLEET_SIZE
from glnode.learning.seasonal.arrays import make_constant
from glnode.learning.seasonal.inputs import BLOCK, MIN_OBSERVED_STEPS, SHAPE_COUNT, compute_prior_weight

# For each group: the steps in a day, the series count, the day count, and the percentage of each batch.
Layout = tuple[tuple[int, int, int, int], ...]
_COARSE_GROUPS = ((1, 128, 210, 1), (6, 128, 84, 1), (24, 4096, 77, 21), (48, 512, 63, 3))
GENERAL_LAYOUT: Layout = (
    *_COARSE_GROUPS,
    (96, 2048, 49, 15),
    (144, 2048, 32, 17),
    (288, 1536, 30, 19),
    (1440, 768, 16, 20),
    (720, 64, 30, 2),
    (5760, 64, 3, 1),
)
# More and shorter series at fine steps, and a few that span the full lookback.
REFINEMENT_LAYOUT: Layout = (
    *_COARSE_GROUPS,
    (96, 1920, 42, 13),
    (144, 1920, 24, 15),
    (288, 1920, 16, 17),
    (1440, 1600, 4, 19),
    (1440, 320, 30, 9),
    (5760, 64, 3, 1),
)
_MAX_HORIZON_DAYS = 2
_CANDIDATES_PER_SELECTION = 32


@dataclass
class Batch:
    """Implements `History` on the pool's buffers."""

    values: Tensor
    priors: Tensor
    origin: Tensor  # the index of the first step that is not history, in `values`
    history_steps: Tensor
    prior_start: Tensor
    column: Tensor  # the origin's index in its series
    day_steps: Tensor
    week_position: Tensor
    offset: Tensor
    prior_weight: Tensor
    series_scale: Tensor  # the mean absolute change of the series' roots

    def read_windows(self, starts: Tensor, width: int) -> Tensor:
        positions = starts[..., None] + torch.arange(width, device=starts.device)
        values = self.values[(self.origin[:, None, None] + positions).clamp(min=0)]
        return values.masked_fill(positions < -self.history_steps[:, None, None], math.nan)

    def read_prior(self, positions: Tensor) -> Tensor:
        week_steps = 7 * self.day_steps.long()[:, None, None]
        shape_starts = torch.arange(SHAPE_COUNT, device=positions.device)[:, None] * week_steps
        columns = (self.column[:, None] + positions)[:, None] % week_steps
        return self.priors[self.prior_start[:, None, None] + shape_starts + columns]

    def get_day_lags(self, day_counts: Tensor) -> Tensor:
        return (self.day_steps[:, None] * day_counts).round().long()

    def read_targets(self) -> Tensor:
        return self.values[
            (self.origin + self.offset)[:, None] + torch.arange(BLOCK, device=self.origin.device)
        ]


class Pool:
    """`fraction` scales the number of series. The buffers keep their addresses, as a CUDA graph requires."""

    def __init__(self, device: str, fraction: float, layout: Layout = GENERAL_LAYOUT) -> None:
        self._device = device
        self._layout = [
            (day_steps, math.ceil(count * fraction / FLEET_SIZE) * FLEET_SIZE, day_count, percentage)
            for day_steps, count, day_count, percentage in layout
        ]
        groups, start, prior_start, row = [], 0, 0, 0
        for day_steps, count, day_count, percentage in self._layout:
            groups += [(start, prior_start, row, count, day_steps, day_steps * day_count)] * percentage
            start, row = start + count * day_steps * day_count, row + count
            prior_start += count * SHAPE_COUNT * 7 * day_steps
        self._groups = torch.tensor(groups, device=device)
        self._values, self._priors, self._scales = (
            torch.empty(size, device=device) for size in (start, prior_start, row)
        )

    def generate_series(self, with_rare_cases: bool = False) -> None:
        parts = [
            generate_workloads(count, day, days, self._device, with_rare_cases)
            for day, count, days, _ in self._layout
        ]
        torch.cat([values.flatten() for values, _ in parts], out=self._values)
        torch.cat([priors.flatten() for _, priors in parts], out=self._priors)
        torch.cat([values.sqrt().diff(dim=1).abs().nanmean(1) for values, _ in parts], out=self._scales)

    def sample_batch(self, size: int) -> Batch:
        """Return random forecasts, with more of those whose block was unusual on an earlier day.

        Jobs and incidents are rare, and the model must learn to tell them apart. The selection reads no
        target, so it does not bias the forecasts.
        """
        selected_count = size // 8
        candidates = self._sample_uniformly(size + _CANDIDATES_PER_SELECTION * selected_count)
        day_counts = make_constant((1, 2, 7), candidates.day_steps)
        lags = candidates.get_day_lags(day_counts).clamp(min=BLOCK)
        earlier = candidates.read_windows(-lags, BLOCK).sqrt()
        recent = candidates.read_windows(0 * lags[:, :1] - BLOCK, BLOCK).sqrt()
        extremes = [earlier.amax(2) - recent.amax(2), recent.amin(2) - earlier.amin(2)]
        noise = recent.diff(dim=2).abs().mean(2) + candidates.series_scale[:, None] + 1e-9
        scores = (torch.cat(extremes, 1) / noise).nan_to_num().amax(1).clamp(max=30) * (
            candidates.offset == 0
        )
        # A power of the uniform draw keeps a few extreme series from filling every batch.
        scores = scores * torch.rand_like(scores) ** 2
        selected = size + scores[size:].topk(selected_count).indices
        indices = torch.cat([torch.arange(size - selected_count, device=self._device), selected])
        per_forecast = {
            name: each[indices] for name, each in vars(candidates).items() if name not in ("values", "priors")
        }
        return replace(candidates, **per_forecast)

    def _sample_uniformly(self, size: int) -> Batch:
        groups = self._groups[torch.randint(len(self._groups), (size,), device=self._device)]
        start, prior_start, first_row, count, day_steps, length = groups.unbind(1)
        draws = iter(torch.rand(8, size, device=self._device))
        row = (next(draws) * count).long().minimum(count - 1)

        # Most forecasts are for the first block. The offsets of the others are log-uniform.
        block_count = (_MAX_HORIZON_DAYS * day_steps // BLOCK).clamp(min=4)
        is_later_block = next(draws) < torch.where(day_steps == 24, 0.3, 0.15)
        offset = BLOCK * (block_count ** next(draws)).long().minimum(block_count - 1) * is_later_block
        column = (
            MIN_OBSERVED_STEPS + next(draws) ** 0.7 * (length - offset - BLOCK - MIN_OBSERVED_STEPS - 1)
        ).long()
        short = MIN_OBSERVED_STEPS * (10 * day_steps.clamp(min=4) / MIN_OBSERVED_STEPS) ** next(draws)
        history_steps = torch.where(next(draws) < 0.25, short.long().minimum(column), column)
        prior_weight = compute_prior_weight(history_steps / day_steps) * (next(draws) < 0.7)
        return Batch(
            values=self._values,
            priors=self._priors,
            origin=start + row * length + column,
            history_steps=history_steps,
            prior_start=prior_start + row * SHAPE_COUNT * 7 * day_steps,
            column=column,
            day_steps=day_steps.float(),
            week_position=column / day_steps % 7,
            offset=offset,
            prior_weight=prior_weight,
            series_scale=self._scales[first_row + row],
        )
