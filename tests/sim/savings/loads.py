"""Request counts for the savings tests."""

import numpy as np

from glnode.series.panel import Panel

START_S = 1_767_571_200  # Monday 5 January 2026, UTC


def generate_counts(minute_count, names=("shop",), seed=0):
    """Return counts a minute: a daily wave around 200 requests/s, with noise that changes by the minute."""
    random = np.random.default_rng(seed)
    wave = 200 + 120 * np.sin(np.arange(minute_count) * 2 * np.pi / 1440)
    rates = wave * random.lognormal(0, 0.05, (len(names), minute_count))
    return Panel(tuple(names), START_S, 60, (60 * rates).round())
