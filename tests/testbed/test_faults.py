"""Parsing of node and link names, and the shared directory."""

import os
from concurrent.futures import ThreadPoolExecutor
from ipaddress import IPv4Address

import pytest

from glnode.common.errors import InputError
from glnode.testbed.faults import parse_links, parse_nodes
from glnode.testbed.shared import SharedDirectory


def test_nodes_are_named_or_numbered():
    assert parse_nodes("Node3, 1,node3", 4) == ["node3", "node1"]


@pytest.mark.parametrize("text", ["node4", "", "-1", "../node1", "node1,"])
def test_unknown_node_is_rejected_with_the_range(text):
    with pytest.raises(InputError, match="node0 to node3"):
        parse_nodes(text, 4)


def test_one_group_is_cut_from_all_the_rest():
    assert parse_links("0,1", None, 3) == [("node0", "node2"), ("node1", "node2")]


@pytest.mark.parametrize(("sides", "cause"), [(("1", "1"), "both sides"), (("0,1", None), "every node")])
def test_cut_needs_two_sides(sides, cause):
    with pytest.raises(InputError, match=cause):
        parse_links(*sides, 2)


def test_cut_is_seen_from_both_ends_and_no_other(tmp_path):
    shared = SharedDirectory(tmp_path)
    for file in shared.get_cut_files([("node10", "node2")]):
        file.touch()
    assert [shared.read_cuts()[name] for name in ("node10", "node2", "node1")] == [
        {"node2"},
        {"node10"},
        set(),
    ]


def test_nodes_that_start_together_agree_on_one_private_key(tmp_path):
    with ThreadPoolExecutor(10) as pool:
        keys = set(pool.map(lambda n: SharedDirectory(tmp_path).get_or_create("key", lambda: n), range(10)))

    assert len(keys) == 1
    assert [(file.name, file.stat().st_mode & 0o777) for file in tmp_path.iterdir()] == [("key", 0o600)]


def test_reused_address_belongs_to_the_node_that_took_it_last(tmp_path):
    shared = SharedDirectory(tmp_path)
    shared.publish_address("node2", "10.0.0.5")
    os.utime(tmp_path / "address.node2", (0, 0))
    shared.publish_address("node1", "10.0.0.5")
    assert shared.read_addresses() == {"node1": IPv4Address("10.0.0.5")}
