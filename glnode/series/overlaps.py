"""Reconcile counts whose intervals overlap, so that no load is counted twice."""

from itertools import pairwise
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

Integers = NDArray[np.int64]
Floats = NDArray[np.float64]

_TOLERANCE = 1e-9


def expand_ranges(firsts: Integers, counts: Integers) -> tuple[Integers, Integers]:
    """Return the concatenation of `range(first, first + count)`, and the offset of each range in it."""
    offsets = np.cumsum(counts) - counts
    return np.arange(counts.sum()) + np.repeat(firsts - offsets, counts), offsets


class Segments(NamedTuple):
    """Sorted, disjoint intervals."""

    starts_us: Integers
    durations_us: Integers
    counts: Floats
    sources: Integers  # the index of the shortest observation that covers each segment


class Overlaps:
    """Observations sorted by start. Their starts and ends are the boundaries, which delimit the segments."""

    def __init__(self, starts_us: Integers, ends_us: Integers, counts: Floats) -> None:
        self._boundaries_us = np.unique(np.concatenate([starts_us, ends_us]))
        self._firsts = self._boundaries_us.searchsorted(starts_us)
        self._stops = self._boundaries_us.searchsorted(ends_us)
        self._durations_us, self._counts = ends_us - starts_us, counts
        self._is_crossing = np.zeros(len(counts), bool)  # overlaps another interval without containing it

    def split_segments(self, revisions: Integers, is_inferred: NDArray[np.bool_]) -> Segments:
        """Share each count among its segments.

        Shorter intervals give the shape. A longer one fills what they leave with its remainder, and if it
        has the higher revision, rescales them to its count. Those with `is_inferred` are mutually disjoint.
        """
        lengths_us = np.diff(self._boundaries_us)
        counts, sources = np.zeros(len(lengths_us)), np.full(len(lengths_us), -1)
        newest = np.full(len(lengths_us), -1)
        is_interior = np.zeros(len(self._boundaries_us), bool)
        for layer in self._group_layers(is_inferred):
            firsts, stops, totals = self._firsts[layer], self._stops[layer], self._counts[layer]
            sizes = stops - firsts
            segments, offsets = expand_ranges(firsts, sizes)
            self._is_crossing[layer] = is_interior[firsts] | is_interior[stops]
            is_interior[np.delete(segments, offsets)] = True

            is_free = sources[segments] < 0
            known = np.add.reduceat(counts[segments], offsets)
            has_free = np.logical_or.reduceat(is_free, offsets)
            is_newer = revisions[layer] > np.maximum.reduceat(newest[segments], offsets)
            is_exceeded = known > totals * (1 + _TOLERANCE)
            is_short = ~has_free & (known < totals * (1 - _TOLERANCE))
            rescales = is_newer & (is_exceeded | is_short) & (known > 0)
            scales = np.divide(totals, known, out=np.ones(len(layer)), where=rescales)
            # An older count that the shorter intervals contradict is ignored.
            applies = np.repeat(is_newer | (has_free & ~is_exceeded), sizes)
            receives = applies & (is_free | np.repeat(is_short & (known == 0), sizes))
            weights = lengths_us[segments] * receives
            fractions = weights / np.repeat(np.maximum(np.add.reduceat(weights, offsets), 1), sizes)
            remainders = np.repeat(np.maximum(totals - known, 0), sizes)
            counts[segments] = counts[segments] * np.repeat(scales, sizes) + remainders * fractions
            owners = np.repeat(layer, sizes)
            sources[segments[receives]] = owners[receives]
            newest[segments] = np.maximum(newest[segments], np.where(applies, revisions[owners], -1))
        covered = sources >= 0
        return Segments(
            self._boundaries_us[:-1][covered], lengths_us[covered], counts[covered], sources[covered]
        )

    def _group_layers(self, is_inferred: NDArray[np.bool_]) -> list[Integers]:
        """Return groups of mutually disjoint observations, shortest first."""
        durations_us = np.where(is_inferred, 0, self._durations_us)
        phases_us = np.where(is_inferred, 0, self._boundaries_us[self._firsts] % self._durations_us)
        keys = np.stack([phases_us, durations_us, (4 * np.log2(self._durations_us)).astype(np.int64)])
        order = np.lexsort(keys)
        edges = np.flatnonzero(np.diff(keys[:, order]).any(axis=0)) + 1
        return [order[first:stop] for first, stop in pairwise([0, *edges.tolist(), len(order)])]

    def solve_totals(self, starts_us: Integers, duration_us: int) -> Floats:
        """Return the count from each of `starts_us` where crossing intervals determine it, else NaN.

        Each observation is a difference of the cumulative count between two boundaries, so a total is
        determined if a path of observations joins its two ends. Call `split_segments` first.
        """
        totals = np.full(len(starts_us), np.nan)
        if not self._is_crossing.any():
            return totals
        roots, cumulative = self._connect_boundaries()
        # A cluster is a run of observations with no instant between them that none of them spans.
        is_cluster_start = np.append(True, self._firsts[1:] >= np.maximum.accumulate(self._stops)[:-1])
        cluster_firsts = self._firsts[is_cluster_start]
        clusters = np.cumsum(is_cluster_start) - 1
        errors = np.abs(cumulative[self._stops] - cumulative[self._firsts] - self._counts)
        is_wrong = errors > _TOLERANCE * self._counts + 1e-13 * np.abs(cumulative[self._stops])
        conflict_counts = np.append(0, np.cumsum(np.bincount(clusters, is_wrong)))
        crossing_counts = np.append(0, np.cumsum(np.bincount(clusters, self._is_crossing)))

        last = len(self._boundaries_us) - 1
        firsts = np.minimum(self._boundaries_us.searchsorted(starts_us), last)
        stops = np.minimum(self._boundaries_us.searchsorted(starts_us + duration_us), last)
        low, high = cluster_firsts.searchsorted(firsts, "right") - 1, cluster_firsts.searchsorted(stops)
        differences = cumulative[stops] - cumulative[firsts]
        is_solved = (
            (self._boundaries_us[firsts] == starts_us)
            & (self._boundaries_us[stops] == starts_us + duration_us)
            & (roots[firsts] == roots[stops])
            & (crossing_counts[high] > crossing_counts[low])
            & (conflict_counts[high] == conflict_counts[low])
            & (differences >= -1e-13 * np.abs(cumulative[stops]))
        )
        totals[is_solved] = np.maximum(differences[is_solved], 0)
        return totals

    def _connect_boundaries(self) -> tuple[Integers, Floats]:
        """Return each boundary's connected component and its cumulative count in it (weighted union-find)."""
        parents, cumulative = np.arange(len(self._boundaries_us)), np.zeros(len(self._boundaries_us))
        while len(edges := np.flatnonzero(parents[self._firsts] != parents[self._stops])):
            firsts, stops = self._firsts[edges], self._stops[edges]
            left, right = parents[firsts], parents[stops]
            differences = cumulative[firsts] + self._counts[edges] - cumulative[stops]
            children, chosen = np.unique(np.maximum(left, right), return_index=True)
            parents[children] = np.minimum(left, right)[chosen]
            cumulative[children] = np.where(left < right, differences, -differences)[chosen]
            while (parents[parents] != parents).any():
                cumulative, parents = cumulative + cumulative[parents], parents[parents]
        return parents, cumulative
