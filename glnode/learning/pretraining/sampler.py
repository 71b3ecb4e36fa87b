"""Random parameters and random processes for a batch of synthetic series."""

import math

import torch
from torch import Tensor

FLEET_SIZE = 8


class Sampler:
    """Draws (series, width) tensors. With `shared`, each FLEET_SIZE consecutive series get the same draw."""

    def __init__(
        self, series_count: int, day_steps: int, day_count: int, device: str, shared: bool = False
    ) -> None:
        self.series_count, self.day_steps, self.day_count = series_count, day_steps, day_count
        self.length, self.device = day_steps * day_count, device
        self.time = torch.arange(self.length, device=device)
        self._repeats = FLEET_SIZE if shared else 1
        self._has_heavy_tails = self.draw_bernoulli(0.55)

    def draw_uniform(self, low: float | Tensor = 0, high: float | Tensor = 1, width: int = 1) -> Tensor:
        draws = torch.rand(self.series_count // self._repeats, width, device=self.device)
        return low + (high - low) * self._repeat_rows(draws)

    def draw_normal(self, width: int = 1) -> Tensor:
        return self._repeat_rows(torch.randn(self.series_count // self._repeats, width, device=self.device))

    def draw_log_uniform(self, low: float, high: float, width: int = 1) -> Tensor:
        return self.draw_uniform(math.log(low), math.log(high), width).exp()

    def draw_bernoulli(self, probability: float | Tensor, width: int = 1) -> Tensor:
        return (self.draw_uniform(width=width) < probability).float()

    def draw_choice(self, choices: tuple[float, ...]) -> Tensor:
        indices = self.draw_uniform(0, len(choices)).long().clamp(max=len(choices) - 1)
        return torch.tensor(choices, device=self.device)[indices]

    def draw_optional(self, probability: float, low: float, high: float) -> Tensor:
        """Return a log-uniform value with `probability`, and 0 otherwise."""
        return self.draw_bernoulli(probability) * self.draw_log_uniform(low, high)

    def draw_innovations(self) -> Tensor:
        """Return white noise of variance 1, with heavy tails in some series."""
        tail = self._has_heavy_tails * self.draw_optional(0.7, 0.2, 0.9)
        return self.draw_normal(self.length) * (tail * self.draw_normal(self.length) - tail**2).exp()

    def draw_autoregressive(self, time_constant: Tensor, smooth_probability: float = 0.3) -> Tensor:
        """Return a process of variance 1 that is of first order or, in some series, critically damped."""
        ages = self.time / time_constant
        smoothness = self.draw_optional(smooth_probability, 1, 30)
        kernel = (-ages).exp() * (1 + smoothness * ages)
        return self.convolve_causal(self.draw_innovations(), kernel / kernel.norm(dim=1, keepdim=True))

    def draw_segments(self, mean_duration: Tensor, values: Tensor) -> Tensor:
        """Return a piecewise constant process that takes a new entry of `values` at random times."""
        indices = self.draw_bernoulli(1 / mean_duration, self.length).cumsum(1).long()
        return values.gather(1, indices % values.shape[1])

    def convolve_causal(self, signal: Tensor, kernel: Tensor) -> Tensor:
        size = 2 * self.length
        return torch.fft.irfft(torch.fft.rfft(signal, size) * torch.fft.rfft(kernel, size), size)[
            :, : self.length
        ]

    def _repeat_rows(self, draws: Tensor) -> Tensor:
        return draws.repeat_interleave(self._repeats, 0) if self._repeats > 1 else draws
