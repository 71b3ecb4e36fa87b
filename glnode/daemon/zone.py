"""Floating Gossip in a real node: it learns and gossips inside a zone, and drops the model on leaving."""

import asyncio
import logging
from typing import Annotated, Protocol

from pydantic import Field

from glnode.common.settings import Section

Longitude = Annotated[float, Field(ge=-180, le=180)]
Latitude = Annotated[float, Field(ge=-90, le=90)]
Position = tuple[Longitude, Latitude]

log = logging.getLogger(__name__)


class ZoneSettings(Section):
    """The circle that the model belongs to. A node outside it has no model."""

    center: Position | None = None
    """`[longitude, latitude]`. Unset, there is no zone and the node gossips wherever it is."""
    radius_m: float = Field(100, gt=0)
    """The zone's radius."""


class GossipControl(Protocol):
    def join(self) -> None: ...
    def pause(self) -> None: ...


class ModelControl(Protocol):
    """The operations of `ModelManager` that a zone needs."""

    @property
    def gossip(self) -> GossipControl: ...
    async def drop(self) -> None: ...


class Zone:
    """The node's position relative to its zone. It is not persisted: a node may move while it is down."""

    def __init__(self, settings: ZoneSettings, model: ModelControl) -> None:
        self.position: Position | None = None
        self.distance_m: float | None = None  # from the centre
        self.inside = True  # always true without a zone
        self._settings, self._model = settings, model
        self._is_erased = False
        self._lock = asyncio.Lock()

    async def move_to(self, position: Position | None) -> None:
        """Enter or leave the zone. None, the position of a node that has just started, erases nothing."""
        await self._update_position(position, erase_outside=position is not None)

    async def clear_position(self) -> None:
        """Leave the zone for an unknown position."""
        await self._update_position(None, erase_outside=True)

    async def _update_position(self, position: Position | None, *, erase_outside: bool) -> None:
        """On return a dropped model is erased from disk. Raises StorageError if that fails."""
        async with self._lock:
            self.position, center = position, self._settings.center
            if center is None:
                return
            self.distance_m = None if position is None else round(_compute_distance_m(center, position), 2)
            was_inside = self.inside
            self.inside = self.distance_m is not None and self.distance_m <= self._settings.radius_m
            if self.inside:
                if not was_inside:
                    self._is_erased = False
                    self._model.gossip.join()
                    log.info("Entered the zone: learning and gossip begin.")
            elif not erase_outside:
                self._model.gossip.pause()
                log.info("No position is known: learning and gossip wait for PUT /v1/position.")
            elif not self._is_erased:
                await self._model.drop()
                self._is_erased = True
                log.info("Outside the zone: the node has no model until PUT /v1/position puts it inside.")


def _compute_distance_m(a: Position, b: Position) -> float:
    # Imported here so that a node with no zone does not load networkx.
    from glnode.topology.geography import compute_haversine_km

    return 1000 * float(compute_haversine_km(a[1], a[0], b[1], b[0]))
