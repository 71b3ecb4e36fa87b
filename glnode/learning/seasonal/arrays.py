"""Array operations that the model shares between NumPy, which serves it, and torch, which pretrains it."""

from functools import cache
from typing import Any

from array_api_compat import array_namespace

Array = Any  # a NumPy array or a torch tensor


def make_constant(values: tuple[Any, ...] | range, like: Array) -> Array:
    """Return `values` with the library, type and device of `like`. Do not modify the cached result."""
    return _convert_constant(values, array_namespace(like), like.dtype, like.device)


@cache
def _convert_constant(values: tuple[Any, ...] | range, xp: Any, dtype: Any, device: Any) -> Array:
    return xp.asarray(tuple(values), dtype=dtype, device=device)


def compress_range(values: Array) -> Array:
    """Return the signed logarithm of 1 + |values|."""
    xp = array_namespace(values)
    return xp.copysign(xp.log(1 + abs(values)), values)


def compute_masked_mean(values: Array, mask: Array, axis: int = -1) -> Array:
    return (values * mask).sum(axis) / (mask.sum(axis) + 1e-6)


def concatenate_columns(parts: list[Array], axis: int) -> Array:
    """Flatten each part from `axis` on, and concatenate the parts along that axis."""
    return array_namespace(parts[0]).concat(
        [part.reshape(*part.shape[:axis], -1) for part in parts], axis=axis
    )
