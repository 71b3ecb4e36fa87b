"""A GRU forecaster. Use it with `--set learning.model=examples/gru.py:GruForecaster`."""

from torch import Tensor, nn


class GruForecaster(nn.Module):
    """Maps the last `window` scaled values, (batch, window), to the next ones, (batch, horizon)."""

    window = 24

    def __init__(self, horizon: int, units: int = 16) -> None:
        super().__init__()
        self.gru = nn.GRU(1, units, batch_first=True)
        self.head = nn.Linear(units, horizon)
        self.skip = nn.Linear(self.window, horizon)

    def forward(self, windows: Tensor) -> Tensor:
        _, state = self.gru(windows[:, :, None] - 1)
        return 1 + self.head(state[-1]) + self.skip(windows - 1)
