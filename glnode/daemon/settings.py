"""Every setting of a real node."""

from pathlib import Path
from typing import Literal, Self

from pydantic import Field, model_validator

from glnode.common.settings import WholeSeconds
from glnode.daemon.api.settings import ApiSettings
from glnode.daemon.clock import ClockSettings
from glnode.daemon.history import DAY_S, HistorySettings
from glnode.daemon.kubernetes.settings import KubernetesSettings
from glnode.daemon.peering.settings import PeerSettings
from glnode.daemon.scale import ScaleSettings
from glnode.daemon.sources.promql import PrometheusSettings, PrometheusSources, validate_sources
from glnode.daemon.sources.replay import ReplaySettings
from glnode.daemon.zone import Position, ZoneSettings
from glnode.profiles import Settings
from glnode.scaling.settings import PolicySettings


class NodeSettings(Settings):
    step: WholeSeconds = Field(900, ge=1, le=7 * DAY_S)
    """The length of one value of a series; equal on all nodes. Changing it loses nothing."""
    state_dir: Path = Path("glnode-state")
    """Where the node stores its identity, history and model."""
    name: str | None = Field(None, min_length=1, max_length=63, pattern=r"^[^\x00-\x1f\x7f]+$")
    """The node's id, unique in its fleet. Unset, it is the host name and a random suffix."""
    position: Position | None = None
    """`[longitude, latitude]` at the start, for a dashboard's map and the zone. It is not sent to peers."""
    log_level: Literal["debug", "info", "warning", "error"] = "info"
    """The lowest severity that is logged."""

    api: ApiSettings = ApiSettings()
    peers: PeerSettings = PeerSettings()
    history: HistorySettings = HistorySettings()
    scale: ScaleSettings = ScaleSettings()
    policy: PolicySettings = PolicySettings()
    prometheus: PrometheusSources = PrometheusSettings()
    kubernetes: KubernetesSettings = KubernetesSettings()
    zone: ZoneSettings = ZoneSettings()
    clock: ClockSettings = ClockSettings()
    replay: ReplaySettings = ReplaySettings()

    @model_validator(mode="after")
    def _validate_against_step(self) -> Self:
        if (self.scale.lookahead or 0) > max(2 * DAY_S, self.learning.horizon * self.step):
            raise ValueError("scale.lookahead is beyond the forecast, which reaches 48 hours ahead")
        if self.history.retention < 2 * self.step:
            raise ValueError("history.retention is shorter than two steps")
        validate_sources(self.prometheus, self.step)
        return self
