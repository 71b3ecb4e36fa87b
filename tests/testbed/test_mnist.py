"""The MNIST study on real nodes, through the plug-in path."""

import json

import pytest

from tests.digits import write_digits
from tests.testbed.running import FleetClient


@pytest.mark.slow
def test_real_nodes_learn_digits_that_only_their_peers_have_and_the_run_is_cached(tmp_path):
    client = FleetClient(5, tmp_path)
    write_digits(tmp_path / "digits")
    arguments = (
        *("study", "teleportation", "--mnist=digits", "--out=out", "--driver=nodes", "--json"),
        *("--nodes=5", "--topologies=cycle", "--links=0", "--rates=0.01", "--targets=0.6"),
        *("--batches-per-update=4", "--set=protocol.interval_s=0.2", f"--base-port={client.base_port}"),
    )
    first, second = client.run_glnode(*arguments), client.run_glnode(*arguments)

    # A node has two of the ten digits, so alone it cannot exceed 0.2.
    assert json.loads(first.stdout)["runs"][0]["final_accuracy"] >= 0.6
    assert second.stdout == first.stdout
    assert "Run 1 of 1" in first.stderr and "Run 1 of 1" not in second.stderr
