"""Random subsampling (Tundo et al., III-C5), top-k sparsification and quantisation of weights."""

import math
from dataclasses import dataclass

import numpy as np
from numpy.typing import NDArray

from glnode.protocol.learner import Weights

# Each block of values has its own scale, so that one large weight does not cost all others their precision.
BLOCK_SIZE = 64


@dataclass(frozen=True, eq=False)
class Patch:
    """Values for some indices of a weight vector."""

    where: NDArray[np.intp] | slice
    values: Weights

    def apply_to(self, weights: Weights) -> Weights:
        """Return a copy of `weights` with the patch's values at its indices."""
        patched = weights.copy()
        patched[self.where] = self.values
        return patched


@dataclass(frozen=True)
class Sample:
    """`count` of a model's `size` weights, packed for the wire. `mask` or else `seed` gives the indices."""

    size: int
    count: int
    seed: int
    data: bytes  # little-endian float32, or int8 when there are scales
    scales: bytes  # one float32 for each block, or empty
    mask: bytes = b""  # one bit for each weight, most significant first, or empty

    @property
    def is_full(self) -> bool:
        return self.count == self.size

    @property
    def is_consistent(self) -> bool:
        count = self.count
        lengths = (count, 4 * math.ceil(count / BLOCK_SIZE)) if self.scales else (4 * count, 0)
        if not 0 < count <= self.size or (len(self.data), len(self.scales)) != lengths:
            return False
        return not self.mask or (len(self.mask) == (self.size + 7) // 8 and len(self._unpack_mask()) == count)

    def expand(self) -> Patch:
        values: Weights
        if self.scales:
            scales = np.repeat(np.frombuffer(self.scales, "<f4"), BLOCK_SIZE)[: self.count]
            with np.errstate(all="ignore"):
                values = np.frombuffer(self.data, np.int8) * scales
        else:
            values = np.frombuffer(self.data, "<f4")
        indices = self._unpack_mask() if self.mask else select_indices(self.size, self.count, self.seed)
        return Patch(indices, values)

    def _unpack_mask(self) -> NDArray[np.intp]:
        return np.flatnonzero(np.unpackbits(np.frombuffer(self.mask, np.uint8), count=self.size))


def select_indices(size: int, count: int, seed: int) -> NDArray[np.intp] | slice:
    """Return the `count` indices with the smallest keys in PCG64's raw stream.

    numpy keeps that stream fixed, while `Generator` methods may change between its versions.
    """
    if count == size:
        return slice(None)
    keys = np.random.PCG64(seed).random_raw(size)
    return np.flatnonzero(keys <= np.partition(keys, count - 1)[count - 1])[:count]


def compress_weights(weights: Weights, share: float, quantise: bool, seed: int) -> Sample:
    """Return a random `share` of the weights."""
    size, count = len(weights), max(1, round(share * len(weights)))
    return Sample(size, count, seed, *_pack_values(weights[select_indices(size, count, seed)], quantise))


def compress_top_k(weights: Weights, reference: Weights, share: float, quantise: bool, seed: int) -> Sample:
    """Return the `share` of the weights that differ most from `reference`. `seed` only labels the sample."""
    size, count = len(weights), max(1, round(share * len(weights)))
    if count == size:
        return compress_weights(weights, 1, quantise, seed)
    mask = np.zeros(size, bool)
    mask[np.argpartition(np.abs(weights - reference), -count)[-count:]] = True
    return Sample(size, count, seed, *_pack_values(weights[mask], quantise), np.packbits(mask).tobytes())


def _pack_values(values: Weights, quantise: bool) -> tuple[bytes, bytes]:
    """Return a sample's `data` and `scales`."""
    values = values.astype("<f4", copy=False)
    if not quantise:
        return values.tobytes(), b""
    scales = np.maximum.reduceat(np.abs(values), np.arange(0, len(values), BLOCK_SIZE)) / np.float32(127)
    divisors = np.repeat(np.maximum(scales, np.finfo(np.float32).tiny), BLOCK_SIZE)[: len(values)]
    with np.errstate(invalid="ignore"):
        levels = np.rint(values / divisors).astype(np.int8)
    return levels.tobytes(), scales.astype("<f4").tobytes()
