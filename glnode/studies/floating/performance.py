"""The metrics that the theory predicts and the simulation measures, and their JSON keys."""

from dataclasses import dataclass, field, fields
from typing import Any

import numpy as np


def _define_metric(key: str, label: str) -> Any:
    """Declare a metric with its key in `--json` output and its label in tables."""
    return field(default=None, metadata={"key": key, "label": label})


@dataclass(frozen=True, kw_only=True)
class Performance:
    """A metric is None where it is undefined, such as the delay of an unstable queue."""

    model_availability: float = _define_metric("model_availability", "a: share of nodes with the model")
    busy_fraction: float = _define_metric("busy_fraction", "b: share of nodes in an exchange")
    zone_nodes: float = _define_metric("zone_nodes", "N: nodes in the zone")
    exit_rate: float = _define_metric("exit_rate", "alpha: exits a second, per node")
    contact_rate: float = _define_metric("contact_rate", "g: contacts a second, over N")
    exchange_s: float | None = _define_metric("exchange_s", "T_S: length of an exchange (s)")
    exchange_success: float | None = _define_metric("exchange_success", "S: share of exchanges completed")
    utilisation: float | None = _define_metric("utilisation", "computing load of a node with the model")
    train_delay_s: float | None = _define_metric("train_delay_s", "d_I: delay to train (s)")
    merge_delay_s: float | None = _define_metric("merge_delay_s", "d_M: delay to merge (s)")
    observation_integral_s: float | None = _define_metric(
        "observation_integral_s", "integral of o over a lifetime (s)"
    )
    capacity_s: float | None = _define_metric("capacity_s", "learning capacity (s of one model's load)")
    stored_observations: float | None = _define_metric(
        "stored_observations", "live observations stored, per node"
    )
    staleness_s: float | None = _define_metric("staleness_s", "age of a model's newest observation (s)")
    curves: dict[str, dict[str, np.ndarray]]  # `over_time` and `by_age`, each by column

    def get_metrics(self) -> dict[str, float | None]:
        return {metric.metadata["key"]: getattr(self, metric.name) for metric in _METRIC_FIELDS}

    def to_json(self) -> dict[str, Any]:
        return self.get_metrics() | {
            name: {column: values.tolist() for column, values in curve.items()}
            for name, curve in self.curves.items()
        }


_METRIC_FIELDS = [metric for metric in fields(Performance) if metric.metadata]
LABELS: dict[str, str] = {metric.metadata["key"]: metric.metadata["label"] for metric in _METRIC_FIELDS}
