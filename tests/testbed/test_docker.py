"""The real Dockerfile and Compose file on a real engine, with the stand-in base images of .ci/stand-ins."""

import json
import os
import secrets
import shutil
import subprocess
import time
from ipaddress import ip_address
from pathlib import Path

import networkx as nx
import pytest

from glnode.daemon.client import ApiError, Client, build_route
from glnode.series.files import write_panel
from glnode.topology import porto
from glnode.topology.files import write_topology
from glnode.workloads import demo
from tests import certificates
from tests.deploy.dashboard import list_dashboard_queries
from tests.testbed.running import FleetClient
from tests.waiting import find_free_port, wait_until

pytestmark = [pytest.mark.slow, pytest.mark.timeout(1200)]

COMMITTED = Path(__file__).parents[2] / "docker-compose.yml"
PYTHON_IMAGE, PROMETHEUS_IMAGE = "glnode-stand-in/python", "glnode-stand-in/prometheus"
IMAGE = f"glnode-test-{secrets.token_hex(3)}"
GRAPH = porto(10)


def run_docker(*arguments, check=True, **options):
    result = subprocess.run(["docker", *map(str, arguments)], capture_output=True, text=True, **options)
    assert not (check and result.returncode), result.stdout[-3000:] + result.stderr[-3000:]
    return result


class ComposeRun(FleetClient):
    """A project of its own, from `files`, on the stand-in images."""

    def __init__(self, size, directory, *files):
        super().__init__(size, directory)
        self.project, self.prometheus_port = f"glnode-test-{secrets.token_hex(3)}", find_free_port()
        self._files = [f"--file={file}" for file in files]

    def __enter__(self):
        return self

    def __exit__(self, *_):
        print(self.run_compose("logs", "--tail=8", check=False).stdout)
        self.run_compose("down", "--volumes", "--remove-orphans", "--timeout=1")

    def run_compose(self, *arguments, **options):
        environment = os.environ | {
            "BASE_IMAGE": PYTHON_IMAGE,
            "GLNODE_IMAGE": IMAGE,
            "PROMETHEUS_IMAGE": PROMETHEUS_IMAGE,
            "PROMETHEUS_PORT": str(self.prometheus_port),
        }
        return run_docker("compose", *self._files, "-p", self.project, *arguments, env=environment, **options)

    def start_at_another_address(self, name):
        """Another container of the project first takes the address that the stopped node gave up."""
        self.run_compose("run", "--detach", "--entrypoint=sleep", "node0", "1200")
        self.inject_fault("start", name)

    def inject_fault(self, *arguments):
        self.run_glnode("testbed", *arguments, "--base-port", self.base_port)

    def inspect_container(self, name):
        return json.loads(run_docker("inspect", f"{self.project}-{name}-1").stdout)[0]

    def get_address(self, name):
        return ip_address(
            self.inspect_container(name)["NetworkSettings"]["Networks"][f"{self.project}_default"][
                "IPAddress"
            ]
        )

    def query_prometheus(self, expression):
        response = Client(f"127.0.0.1:{self.prometheus_port}").get(
            build_route("/api/v1/query", None, {"query": expression})
        )
        return response["data"]["result"]

    def wait_until_connected(self):
        wait_until(
            lambda: (
                [set(state["neighbours"]) for state in self.get_states()] == [set(GRAPH[n]) for n in GRAPH]
            ),
            180,
        )


@pytest.fixture(scope="module")
def image(tmp_path_factory):
    if not shutil.which("docker") or run_docker("info", check=False).returncode:
        pytest.skip("needs a Docker engine")
    for check_arguments in (("compose", "version"), ("image", "inspect", PYTHON_IMAGE, PROMETHEUS_IMAGE)):
        if run_docker(*check_arguments, check=False).returncode:
            pytest.skip("needs `docker compose` and the stand-in images: run .ci/install")
    with ComposeRun(1, tmp_path_factory.mktemp("build"), COMMITTED) as run:
        run.run_compose("up", "--no-start", *GRAPH)  # which must build the image unasked
    yield
    run_docker("rmi", "--no-prune", IMAGE)  # its layers speed up the next run


@pytest.fixture(scope="module")
def fleet(image, tmp_path_factory):
    """The committed file, on free ports. Grafana has no stand-in."""
    directory = tmp_path_factory.mktemp("compose")
    run = ComposeRun(len(GRAPH), directory, COMMITTED, directory / "ports.yml")
    services = (
        f"  {name}:\n"
        f'    ports: !override ["127.0.0.1:{run.base_port + index}:8470"]\n'
        f'    labels: {{glnode.testbed.base-port: "{run.base_port}"}}\n'
        for index, name in enumerate(GRAPH)
    )
    (directory / "ports.yml").write_text("".join(("services:\n", *services)))
    with run:
        started_s = time.monotonic()
        run.run_compose("up", "--detach", *GRAPH, "prometheus")
        run.wait_until_learned(timeout_s=300)
        print(f"from `up` to learned forecasts: {time.monotonic() - started_s:.0f} s")
        yield run


def test_image_is_small_and_has_no_torch(image):
    assert int(run_docker("image", "inspect", "--format={{.Size}}", IMAGE).stdout) <= 900e6
    result = run_docker("run", "--rm", "--entrypoint=python", IMAGE, "-c", "import torch", check=False)
    assert "No module named 'torch'" in result.stderr


def test_health_check_passes_with_tls_and_fails_without_a_node(image, tmp_path):
    paths = certificates.create_self_signed_certificate(tmp_path)
    options = []
    for setting, path in zip(("TLS_CERT", "TLS_KEY"), paths, strict=True):
        path.chmod(0o644)
        options += [f"--volume={path}:/tls/{path.name}:ro", f"--env=GLNODE_API_{setting}=/tls/{path.name}"]
    common = ("run", "--detach", "--network=none", "--health-start-period=1s", "--health-retries=1")
    node = run_docker(*common, *options, IMAGE).stdout.strip()
    idle = run_docker(*common, "--entrypoint=sleep", IMAGE, "600").stdout.strip()

    def get_health(container):
        return run_docker("inspect", "--format={{.State.Health.Status}}", container).stdout.strip()

    try:
        wait_until(lambda: (get_health(node), get_health(idle)) == ("healthy", "unhealthy"))
        assert "https://" in run_docker("logs", node).stderr
    finally:
        run_docker("rm", "--force", node, idle)


def test_written_file_runs_the_users_data_and_netem_follows_a_peer_to_its_new_address(image, tmp_path):
    write_panel(demo.load_demo_panel(2, weeks=2), tmp_path / "my $load.csv")
    write_topology(nx.Graph([("here", "there", {"delay_ms": 25})]), tmp_path / "pair.json")
    # A tc that accepts and records every command stands in for a kernel with netem.
    (tmp_path / "tc").write_text("#!/bin/sh\ncat >> /tmp/tc.log\n")
    (tmp_path / "tc").chmod(0o755)
    (tmp_path / "tc.yml").write_text('services: {node0: {volumes: ["./tc:/usr/local/bin/tc:ro"]}}')
    run = ComposeRun(2, tmp_path, tmp_path / "compose.yml", tmp_path / "tc.yml")
    inputs = ("--data=my $load.csv", "--topology=pair.json", f"--base-port={run.base_port}")
    (tmp_path / "keep.py").write_text("def merge(local, received, rng):\n    return local\n")
    inputs += ("--set=protocol.merge=keep.py:merge",)  # a node that cannot load it does not start
    run.run_glnode("testbed", "compose", *inputs, "-o", "compose.yml")

    def read_tc_log():
        return run.run_compose("exec", "node0", "cat", "/tmp/tc.log").stdout.splitlines()

    with run:
        run.run_compose("up", "--detach", "node0", "node1")
        wait_until(lambda: run.get_live_peers(0) == {"node1"}, 180)
        old_address = run.get_address("node1")
        assert run.get_state(0)["link_shaping"] == "netem"
        assert "netem delay 25.000ms" in read_tc_log()[-2]
        assert f"dst {old_address}/32" in read_tc_log()[-1]

        run.run_glnode("testbed", "stop", "node1")
        run.start_at_another_address("node1")
        assert run.get_address("node1") != old_address
        wait_until(lambda: f"dst {run.get_address('node1')}/32" in read_tc_log()[-1])

        (tmp_path / "tc").write_text("#!/bin/sh\nexit 1\n")
        run.run_glnode("testbed", "stop", "node1")
        run.start_at_another_address("node1")
        wait_until(lambda: not run.inspect_container("node0")["State"]["Running"])
        assert "updates the tc filters has exited" in run.run_compose("logs", "node0").stdout


def test_containers_are_healthy_and_gossip_along_the_topologys_links(fleet):
    wait_until(
        lambda: all(fleet.inspect_container(name)["State"]["Health"]["Status"] == "healthy" for name in GRAPH)
    )
    fleet.wait_until_connected()
    wait_until(lambda: all(state["error"] < state["naive_error"] for state in fleet.get_states()))


def test_daemon_is_unprivileged_and_takes_no_write_without_the_token(fleet):
    status = fleet.run_compose("exec", "node0", "cat", "/proc/1/status").stdout
    fields = dict(line.split(":\t", 1) for line in status.splitlines())

    assert set(fields["Uid"].split()) == {"10001"}
    assert int(fields["CapPrm"], 16) == int(fields["CapEff"], 16) == 0
    with pytest.raises(ApiError) as rejection:
        fleet.get_client(0).send("PUT", "/v1/faults/links", {"cut": ["node2"]})
    assert rejection.value.status in (401, 403)


def test_the_shaping_that_a_node_reports_is_the_one_in_force(fleet):
    has_netem = "netem" in fleet.run_compose("exec", "node0", "tc", "qdisc", "show").stdout
    in_force = "netem" if has_netem else "emulated"

    assert {state["link_shaping"] for state in fleet.get_states()} == {in_force}
    assert f"Link shaping: {in_force}" in fleet.run_compose("logs", "node0").stdout
    if not has_netem:
        rejected = fleet.run_compose(
            "run", "--rm", "--env", "GLNODE_PEERS_SHAPING=netem", "node0", check=False
        )
        assert rejected.returncode == 1
        assert "netem cannot be set up here" in rejected.stdout + rejected.stderr


def test_prometheus_has_every_target_up_and_data_for_every_dashboard_query(fleet):
    wait_until(lambda: {row["metric"]["instance"] for row in fleet.query_prometheus("up == 1")} == set(GRAPH))
    queries = list_dashboard_queries()

    assert queries
    for title, expression in queries:
        print(title)
        wait_until(lambda expression=expression: fleet.query_prometheus(expression), 60)


def test_killed_container_rejoins_at_another_address_with_its_state(fleet):
    fleet.wait_until_connected()
    saved, old_address = fleet.get_state(9), fleet.get_address("node9")
    wait_until(
        lambda: fleet.get_state(9)["updates"] >= saved["updates"] + 5
    )  # so `saved` has reached the disk
    fleet.inject_fault("stop", "--kill", "node9")
    wait_until(lambda: not any("node9" in fleet.get_live_peers(index) for index in range(9)))
    fleet.inject_fault("cut", "node9")  # so that its model cannot come from a peer
    fleet.start_at_another_address("node9")
    restarted = wait_until(lambda: fleet.get_state(9), 180)

    assert fleet.get_address("node9") != old_address
    assert restarted["model_age"] >= saved["model_age"] > 0
    assert restarted["merges"] >= saved["merges"] > 0
    assert restarted["link_shaping"] == saved["link_shaping"]
    fleet.inject_fault("heal")
    fleet.wait_until_connected()


def test_partition_heals(fleet):
    west = {"node0", "node2", "node4", "node5", "node7"}
    fleet.inject_fault("cut", ",".join(west))
    own_side = [{peer for peer in GRAPH[name] if (peer in west) == (name in west)} for name in GRAPH]
    wait_until(lambda: [fleet.get_live_peers(index) for index in range(len(GRAPH))] == own_side)
    fleet.inject_fault("heal")
    fleet.wait_until_connected()
