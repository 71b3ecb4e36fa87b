import json

import networkx as nx
import pytest

from glnode.common.errors import InputError
from glnode.topology import files
from glnode.topology.files import read_topology, write_topology

PAIR = [{"id": "a"}, {"id": "b"}]


@pytest.fixture
def read(tmp_path):
    def read_content(content):
        path = tmp_path / "net.json"
        path.write_bytes(content if isinstance(content, bytes) else json.dumps(content).encode())
        return read_topology(path)

    return read_content


def build_link_file(**attributes):
    return {"nodes": PAIR, "edges": [{"source": "a", "target": "b", **attributes}]}


@pytest.mark.parametrize("kind", [nx.Graph, nx.DiGraph])
def test_written_file_reads_back_here_and_in_networkx(tmp_path, kind):
    graph = kind(name="größe")
    graph.add_node("<b>", lat=1.5, lon=2.5, Owner="us")
    graph.add_node("a/b", upload_mbps=5.0)
    graph.add_edge("a/b", "<b>", delay_ms=0.0, jitter_ms=1.0, loss=0.25, bandwidth_mbps=10.0, teleport=True)
    path = tmp_path / "new" / "net.json"
    write_topology(graph, path)
    for copy in (read_topology(path), nx.node_link_graph(json.loads(path.read_bytes()), edges="edges")):
        assert type(copy) is kind
        assert list(copy) == ["<b>", "a/b"]
        assert nx.utils.graphs_equal(copy, graph)


def test_file_from_older_networkx_with_numbers_for_ids(read):
    graph = read(nx.node_link_data(nx.path_graph([2, 0, 1]), edges="links"))
    assert list(graph) == ["2", "0", "1"]
    assert graph.has_edge("0", "1")


@pytest.mark.parametrize("encoding", ["utf-8-sig", "utf-16"])
def test_file_saved_by_windows_with_other_letter_case(read, encoding):
    text = '{"Nodes": [{"ID": "é", "Latitude": "1.5", "LON": 2}], "Edges": []}'
    assert dict(read(text.encode(encoding)).nodes) == {"é": {"lat": 1.5, "lon": 2}}


@pytest.mark.parametrize(
    ("written", "mbps"), [(10, 10), ("10mbit", 10), ("500 kbit/s", 0.5), ("1Gbps", 1000)]
)
def test_bandwidth_is_in_megabits_unless_it_has_a_unit(read, written, mbps):
    assert read(build_link_file(bandwidth=written)).edges["a", "b"] == {"bandwidth_mbps": mbps}


@pytest.mark.parametrize(
    ("content", "message"),
    [
        (b"", "is not JSON"),
        (b"[" * 100_000, "is not JSON"),
        ([1, 2], "is not a topology"),
        ({"nodes": PAIR}, "is not a topology"),
        ({"nodes": [], "edges": []}, "nodes: List should have at least 1"),
        ({"nodes": ["a"], "edges": []}, r"nodes\[0\]: expected an object"),
        ({"nodes": [{"id": 1}, {"id": "1"}], "edges": []}, r"nodes\[1\]: the id '1' is used twice"),
        ({"nodes": [{"id": "a", "lat": 1}], "edges": []}, "both lat and lon"),
        ({"nodes": [{"id": "a", "lat": 91, "lon": 0}], "edges": []}, r"nodes\[0\].lat"),
        (build_link_file(target="c"), r"edges\[0\]: 'c' is not among the nodes"),
        (build_link_file(target="a"), "linked to itself"),
        (build_link_file(delay_ms=-1), r"edges\[0\].delay_ms"),
        (build_link_file(delay_ms=float("nan")), "finite"),
        (build_link_file(loss=5), "loss: Input should be less than or equal to 1"),
        (build_link_file(bandwidth="10MBps"), "megabits"),
        (build_link_file(latency=20), "'latency' would be ignored"),
        (
            {"nodes": PAIR, "edges": [*build_link_file(loss=0.1)["edges"], {"source": "b", "target": "a"}]},
            'linked twice.*"directed": true',
        ),
    ],
)
def test_bad_file_is_rejected_with_its_cause(read, content, message):
    with pytest.raises(InputError, match=f"net.json.*{message}"):
        read(content)


def test_oversized_file_is_rejected(read, monkeypatch):
    monkeypatch.setattr(files, "MAX_FILE_BYTES", 20)
    with pytest.raises(InputError, match="larger than"):
        read(build_link_file())
