"""The paper's map from a position to a tower: a grid over the box, each cell served by its nearest tower."""

import networkx as nx
import numpy as np
from numpy.typing import NDArray

from glnode.common.errors import InputError
from glnode.series.observations import quote_text
from glnode.topology.geography import Box, compute_haversine_km, get_node_positions

CELLS = 20  # along each side (Tundo et al., V-A2)


class Grid:
    def __init__(self, graph: nx.Graph, box: Box, cells: int = CELLS) -> None:
        self.names = tuple(map(str, graph))
        self.box, self._cells = box, cells
        lat, lon = get_node_positions(graph).T
        if (has_no_position := np.isnan(lat + lon)).any():
            raise InputError(
                f"The topology's node {quote_text(self.names[has_no_position.argmax()])} has no lat and lon. "
                "Make a topology of towers with `glnode topology build`."
            )
        if not box.contains(lat, lon).any():
            raise InputError(f"No tower of the topology is inside the box {box}. Pass its area as --box.")
        centres = (np.arange(cells) + 0.5) / cells
        eastings = box.west + centres[:, None] * (box.east - box.west)
        northings = box.south + centres * (box.north - box.south)
        self._towers = np.array(
            [compute_haversine_km(north, eastings, lat, lon).argmin(axis=1) for north in northings]
        )

    def find_towers(self, lat: NDArray[np.float64], lon: NDArray[np.float64]) -> NDArray[np.intp]:
        """Return the index of the tower that serves each position inside the box."""
        box, last = self.box, self._cells - 1
        row = ((lat - box.south) / (box.north - box.south) * self._cells).astype(np.intp)
        column = ((lon - box.west) / (box.east - box.west) * self._cells).astype(np.intp)
        return self._towers[np.minimum(row, last), np.minimum(column, last)]
