"""Compensate a replica count for the tolerance of the HorizontalPodAutoscaler that reads it."""

import math


def compensate_tolerance(replicas: int, tolerance: float) -> int:
    """Return the smallest count for which an HPA with `tolerance` runs at least `replicas`.

    The HPA ignores a count that is at most `1 + tolerance` times the current one.
    """
    return max(replicas, math.floor((1 + tolerance) * (replicas - 1) + 1e-9) + 1)
