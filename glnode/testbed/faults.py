"""Resolve the testbed, nodes and links that a fault command refers to."""

from itertools import combinations
from pathlib import Path

from glnode.common.errors import InputError
from glnode.testbed.docker import ComposeTestbed, find_compose_testbeds
from glnode.testbed.registry import LocalTestbed, find_local_testbeds
from glnode.testbed.shared import Link, list_node_names

Testbed = LocalTestbed | ComposeTestbed


def find_testbed(base_port: int | None) -> Testbed:
    """Return the only testbed, or else the one on `base_port`, or the one started in this directory."""
    found: list[Testbed] = [*find_local_testbeds(), *find_compose_testbeds()]
    found = [testbed for testbed in found if base_port in (None, testbed.base_port)]
    # Compose keeps the containers of a testbed that was ended with Ctrl-C.
    found = [testbed for testbed in found if isinstance(testbed, LocalTestbed) or testbed.running] or found
    found = [testbed for testbed in found if testbed.started_in == Path.cwd()] or found
    if not found:
        port_text = "" if base_port is None else f" on base port {base_port}"
        raise InputError(
            f"No testbed is running{port_text}. Start one with `glnode testbed up` or `docker compose up`."
        )
    if len(found) > 1:
        choices = "".join(f"\n  --base-port {t.base_port}  ({t.kind}, {t.size} nodes)" for t in found)
        raise InputError(f"{len(found)} testbeds are running. Choose one:{choices}")
    return found[0]


def parse_nodes(text: str, size: int) -> list[str]:
    """Parse `node3`, `3` or `node0,node1` into node names."""
    known = list_node_names(size)
    names = [f"node{part.strip().lower().removeprefix('node')}" for part in text.split(",")]
    if not set(names) <= set(known):
        raise InputError(f"{text!r} is not among this testbed's nodes, which are node0 to {known[-1]}.")
    return list(dict.fromkeys(names))


def parse_links(one_side: str | None, other_side: str | None, size: int) -> list[Link]:
    """Return every link between two groups. `other_side` defaults to all other nodes; with neither, every
    link.
    """
    if one_side is None:
        return list(combinations(list_node_names(size), 2))
    group = parse_nodes(one_side, size)
    rest = [name for name in list_node_names(size) if name not in group]
    others = rest if other_side is None else parse_nodes(other_side, size)
    if both := [name for name in group if name in others]:
        raise InputError(f"{both[0]} is on both sides. Name two different nodes, or two groups.")
    if not others:
        raise InputError("That is every node, so there is no other side. Leave some out.")
    return [(a, b) for a in group for b in others]
