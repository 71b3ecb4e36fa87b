"""Cuts a node's history into training and validation windows, for the LSTM and for plug-in modules."""

import math

import numpy as np
from numpy.typing import NDArray

from glnode.learning.distribution import Floats
from glnode.learning.windows import read_windows

VALIDATION_SHARE = 0.1
MAX_VALUE = 1e15  # raw values are squared in float32


def split_windows(
    values: Floats, width: int, max_count: int
) -> tuple[NDArray[np.float32], NDArray[np.float32]]:
    """Return training and validation windows, (count, width), from about the latest `max_count`.

    The latest tenth is for validation. Windows with a gap or a value above MAX_VALUE are left out.
    """
    observed = np.flatnonzero(~np.isnan(values).all(axis=0))
    stop = (observed[-1] + 1 if len(observed) else 0) - width + 1
    starts = np.arange(max(stop - max(max_count // max(len(values), 1), 1), 0), stop)
    windows = read_windows(values, np.arange(len(values)), starts[:, None], width)
    windows = windows[(windows <= MAX_VALUE).all(axis=2)].astype(np.float32)
    training_count = len(windows) - (math.ceil(VALIDATION_SHARE * len(windows)) if len(windows) > 1 else 0)
    return windows[:training_count], windows[training_count:]
