"""Encode observations as bytes: 4 bytes each for evenly spaced counts that were written together."""

import struct
import zlib

import numpy as np

from glnode.series.intervals import POINT, Observations
from glnode.series.overlaps import Integers

_VALUE_ROW = 2
_HEADER = struct.Struct("<IB")  # the number of observations, the bytes of a value
# An integer column is its first value and its differences, each of which is `minimum + scale * residual`.
_COLUMN_HEADER = struct.Struct("<qqqB")  # first, minimum, scale, the bytes of a residual (0: all are zero)


def append_checksum(payload: bytes) -> bytes:
    """Append a CRC-32. SQLite checks the structure of its file, but not the content of a row."""
    return payload + zlib.crc32(payload).to_bytes(4, "little")


def strip_checksum(blob: bytes) -> memoryview:
    payload = memoryview(blob)[:-4]
    if zlib.crc32(payload).to_bytes(4, "little") != blob[-4:]:
        raise ValueError("a checksum does not match")
    return payload


def encode_columns(columns: Integers) -> bytes:
    """Encode `Observations.columns`, which may have further integer rows."""
    values = columns[_VALUE_ROW].view(np.float64)
    narrow = values.astype("<f4")
    stored = narrow if (narrow == values).all() else values.astype("<f8")
    parts = [_HEADER.pack(len(values), stored.itemsize), stored.tobytes()]
    if len(values) < 2:
        firsts = np.delete(columns, _VALUE_ROW, axis=0).ravel().tolist()
        return append_checksum(b"".join([*parts, *(_COLUMN_HEADER.pack(first, 0, 0, 0) for first in firsts)]))
    differences = columns[:, 1:] - columns[:, :-1]
    extremes = zip(
        columns[:, 0].tolist(), differences.min(1).tolist(), differences.max(1).tolist(), strict=True
    )
    for row, (first, minimum, maximum) in enumerate(extremes):
        if row == _VALUE_ROW:
            continue
        if minimum == maximum:
            parts.append(_COLUMN_HEADER.pack(first, minimum, 0, 0))
        else:
            residuals = differences[row] - minimum
            scale = int(np.gcd.reduce(residuals[residuals > 0]))
            width = np.min_scalar_type((maximum - minimum) // scale).itemsize
            parts.append(_COLUMN_HEADER.pack(first, minimum, scale, width))
            parts.append((residuals // scale).astype(f"<u{width}").tobytes())
    return append_checksum(b"".join(parts))


def decode_columns(blob: bytes, row_count: int = 4) -> Integers:
    payload = strip_checksum(blob)
    count, width = _HEADER.unpack_from(payload)
    columns = np.empty((row_count, count), np.int64)
    columns[_VALUE_ROW].view(np.float64)[:] = np.frombuffer(payload, f"<f{width}", count, _HEADER.size)
    offset = _HEADER.size + count * width
    for row in range(row_count if count else 0):
        if row == _VALUE_ROW:
            continue
        first, minimum, scale, width = _COLUMN_HEADER.unpack_from(payload, offset)
        offset += _COLUMN_HEADER.size
        if width:
            residuals = np.frombuffer(payload, f"<u{width}", count - 1, offset).astype(np.int64)
            columns[row, 0], columns[row, 1:] = first, minimum + scale * residuals
            columns[row].cumsum(out=columns[row])
            offset += (count - 1) * width
        else:
            columns[row] = first + minimum * np.arange(count) if minimum else first
    return columns


def merge_observations(parts: list[Observations]) -> Observations:
    """Return `parts`, which are in the order of writing, sorted by start.

    An observation replaces an earlier one with the same interval, and a point replaces an earlier point
    with the same timestamp. A NaN deletes all earlier observations that have its start.
    """
    merged = parts[0] if len(parts) == 1 else Observations.concatenate(parts)
    starts_us = merged.starts_us
    if not (has_nan := np.isnan(merged.values).any()) and (starts_us[1:] > starts_us[:-1]).all():
        return merged
    if has_nan:
        merged = merged[np.argsort(starts_us, kind="stable")]
        indices = np.arange(len(merged))
        firsts = np.flatnonzero(np.diff(merged.starts_us, prepend=-1))
        last_nans = np.maximum.reduceat(np.where(np.isnan(merged.values), indices, -1), firsts)
        merged = merged[indices > np.repeat(last_nans, np.diff(firsts, append=len(merged)))]
    keys = np.stack([np.where(merged.has_flag(POINT), 0, merged.durations_us), merged.starts_us])
    order = np.lexsort(keys)
    is_last = np.ones(len(order), bool)
    is_last[:-1] = np.diff(keys.take(order, axis=1)).any(axis=0)
    return merged[order[is_last]]
