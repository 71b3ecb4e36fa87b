import networkx as nx
import pytest
from matplotlib.colors import to_rgba
from matplotlib.figure import Figure

from glnode.common.errors import InputError
from glnode.topology import porto
from glnode.topology.drawing import TELEPORT_COLOUR, draw_topology, save_drawing


def test_map_places_towers_and_marks_the_added_link():
    graph, axis = porto(10), Figure().add_subplot()
    graph.add_edge("node4", "node9", teleport=True)
    draw_topology(graph, axis, {"node0": 1.0, "node1": 2.0})
    ordinary, added, towers = axis.collections
    assert len(ordinary.get_segments()) == 17
    assert added.get_segments()[0].tolist() == [[-8.631392, 41.145601], [-8.588575, 41.168984]]
    assert tuple(added.get_color()[0]) == to_rgba(TELEPORT_COLOUR)
    assert len(towers.get_offsets()) == 10


@pytest.mark.parametrize(
    "graph", [nx.empty_graph([r"$\bad$"]), nx.DiGraph([(r"$\bad$", "b"), ("c", "d")]), nx.path_graph(600)]
)
def test_graph_without_positions_is_drawn_and_its_names_stay_text(tmp_path, graph):
    graph.name = r"$\bad$"
    save_drawing(graph, tmp_path / "net.png")
    assert (tmp_path / "net.png").read_bytes().startswith(b"\x89PNG")


def test_unknown_picture_format_is_rejected(tmp_path):
    with pytest.raises(InputError, match="must end in a format"):
        save_drawing(porto(10), tmp_path / "net.json")
