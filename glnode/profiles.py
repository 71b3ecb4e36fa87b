"""The settings that the daemon and the simulator share, and the two named sets of values for them."""

from typing import Any, Literal, TypeVar

from glnode.common.settings import Layer, Section, build_settings, merge_layers
from glnode.learning.settings import PAPER as PAPER_LEARNING
from glnode.learning.settings import LearningSettings
from glnode.protocol.overlay import OverlaySettings
from glnode.protocol.settings import PAPER as PAPER_PROTOCOL
from glnode.protocol.settings import ProtocolSettings
from glnode.series.settings import ReadSettings

PROFILES: dict[str, dict[str, Any]] = {
    "default": {},
    "paper": {"protocol": PAPER_PROTOCOL, "learning": PAPER_LEARNING},
}


class Settings(Section):
    """A node's settings in real and in virtual time. `resolve_settings` applies the profile."""

    profile: Literal["default", "paper"] = "default"
    """The values that the other settings start from: glnode's defaults, or those of Tundo et al."""

    protocol: ProtocolSettings = ProtocolSettings()
    """How models are sent, checked, merged and served."""

    overlay: OverlaySettings = OverlaySettings()
    """How a node chooses its neighbours."""

    learning: LearningSettings = LearningSettings()
    """The forecasting model and its training."""

    data: ReadSettings = ReadSettings()
    """How files and timestamps are read."""


S = TypeVar("S", bound=Settings)


def resolve_settings(model: type[S], *layers: Layer) -> S:
    """Validate `layers` on top of the profile that they name; a later layer wins."""
    profile = str(merge_layers(*layers).get("profile", "default"))
    return build_settings(model, PROFILES.get(profile, {}), *layers)
