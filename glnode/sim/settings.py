"""The simulator's settings: a node's own, and those of the network, faults and attacks."""

from pathlib import Path
from typing import Literal, Self, TypeVar

from pydantic import Field, model_validator

from glnode.common.settings import Layer, Seconds, Section, WholeSeconds
from glnode.profiles import Settings, resolve_settings

S = TypeVar("S", bound=Settings)
Attack = Literal["non_finite", "huge", "random", "sign_flip", "inflated_age", "flood", "oversized", "none"]

# Tundo et al., VI-D. Every protocol timer is a multiple of the round, so this is only a unit.
PAPER_TIME_SCALE = {"protocol": {"interval_s": 30.0}}


class RunSettings(Section):
    """Virtual time, when nodes join, and what is recorded."""

    step_s: WholeSeconds | None = Field(None, ge=1)
    """Combine the data's rows into steps of this length, such as 15m. By default, the file's own spacing."""
    training_s: Seconds = Field(5.0, ge=0)
    """Virtual time that one update takes."""
    scoring_s: Seconds = Field(0.0, ge=0)
    """Virtual time that scoring a received model takes."""
    start_window_s: Seconds = Field(60.0, ge=0)
    """Each node starts at a random time within this window."""
    duration_s: Seconds | None = Field(None, gt=0)
    """End at this virtual time. Without it, a backtest gives each node protocol.max_updates updates."""
    neighbours: Literal["topology", "overlay"] = "topology"
    """Gossip along the topology's links, or choose neighbours by latency as the overlay section says."""
    late_nodes: tuple[str, ...] = ()
    """Nodes that join late."""
    late_join_s: Seconds = Field(1500.0, ge=0)
    """When the late nodes join."""
    late_history_s: Seconds | None = Field(None, gt=0)
    """In a backtest, the late nodes have only this much history, such as 1d."""
    checkpoints: int = Field(12, ge=0, le=1000)
    """About how many points a learning curve has. 0 records none."""
    energy: bool = False
    """Read the processor's energy counters around each phase. An error where there are none."""
    energy_counters: Path = Path("/sys/class/powercap/intel-rapl/subsystem")
    """Where the kernel publishes those counters."""


class NetworkSettings(Section):
    """Values for every link or node. Each one that is set replaces what the topology says."""

    delay_ms: float | None = Field(None, ge=0)
    """One-way delay."""
    loss: float | None = Field(None, ge=0, le=1)
    """Chance that a message is lost."""
    bandwidth_mbps: float | None = Field(None, gt=0)
    """Rate of a link, in each direction."""
    upload_mbps: float | None = Field(None, gt=0)
    """Rate at which a node sends, shared by its links."""
    download_mbps: float | None = Field(None, gt=0)
    """Rate at which a node receives, shared by its links."""
    transfer_s: tuple[Seconds, Seconds] = (0.0, 0.0)
    """Each link adds a fixed time drawn from this range, whatever the size. The paper's is [25, 35]."""


class Outage(Section):
    """One planned failure, of a node or of a link."""

    node: str | None = None
    link: tuple[str, str] | None = None
    at_s: Seconds
    for_s: Seconds | None = None  # None is permanent

    @model_validator(mode="after")
    def _validate_target(self) -> Self:
        if (self.node is None) == (self.link is None):
            raise ValueError('give either node = "a" or link = ["a", "b"]')
        return self


class FailureSettings(Section):
    """Failures and recoveries (Tundo et al., VI-D)."""

    node_probability: float = Field(0.0, ge=0, le=1)
    """Chance that a running node fails at each check."""
    link_probability: float = Field(0.0, ge=0, le=1)
    """Chance that a working link fails at each check."""
    check_interval_s: Seconds = Field(60.0, gt=0)
    """Time between checks."""
    recovery_s: Seconds = Field(125.0, ge=0)
    """Mean of the normally distributed time to recover."""
    recovery_std_s: Seconds = Field(5.0, ge=0)
    """Its standard deviation."""
    nodes: tuple[str, ...] | None = None
    """The only nodes that fail at random. By default, any."""
    outages: tuple[Outage, ...] = ()
    """Planned failures, such as [{node = "node3", at_s = 600, for_s = 300}]."""
    restart: bool = False
    """A failed node comes back as a new process with its saved model, rather than resuming."""
    detect_rounds: float = Field(3.0, ge=0)
    """Rounds before the neighbours detect a failure and drop the link."""


class FedAvgSettings(Section):
    """The federated baseline."""

    client_share: float = Field(1.0, gt=0, le=1)
    """Share of the nodes that train in a round. Fewer run more rounds, for the same total training."""


class HostileSettings(Section):
    """Members that hold the cluster key and send bad models."""

    nodes: tuple[str, ...] = ()
    """The hostile nodes."""
    attack: Attack = "random"
    """What they send. With none they send their true models, which gives the same groups for a comparison."""


class SimSettings(Settings):
    """Everything that `glnode simulate --set` accepts."""

    sim: RunSettings = RunSettings()
    network: NetworkSettings = NetworkSettings()
    failures: FailureSettings = FailureSettings()
    fedavg: FedAvgSettings = FedAvgSettings()
    hostile: HostileSettings = HostileSettings()

    def get_named_nodes(self) -> dict[str, tuple[str, ...]]:
        """Return the node ids that each setting mentions."""
        outages = self.failures.outages
        return {
            "sim.late_nodes": self.sim.late_nodes,
            "hostile.nodes": self.hostile.nodes,
            "failures.nodes": self.failures.nodes or (),
            "failures.outages": tuple(name for each in outages for name in each.link or (str(each.node),)),
        }


def simulation_settings(*layers: Layer) -> SimSettings:
    """Return the layers on top of the profile that they name, at the paper's time scale."""
    return resolve_settings(SimSettings, PAPER_TIME_SCALE, *layers)


def apply_update_budget(settings: S) -> S:
    """A backtest must end, so nodes that would never stop get `protocol.max_updates` updates."""
    if settings.protocol.stopping != "never":
        return settings
    return settings.model_copy(
        update={"protocol": settings.protocol.model_copy(update={"stopping": "fixed"})}
    )
