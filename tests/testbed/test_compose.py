"""The Compose file's text, and a container's choice of link shaping."""

import sys
from pathlib import Path

import pytest
import yaml
from typer.testing import CliRunner

from glnode.cli.main import app
from glnode.common.errors import InputError
from glnode.series.files import write_panel
from glnode.testbed.container import choose_shaping
from glnode.testbed.netem import Shaper
from glnode.topology import porto
from glnode.topology.files import write_topology
from glnode.topology.links import LinkShape
from glnode.workloads import demo

CHECKOUT = Path(__file__).parents[2].resolve()


def render_compose(*arguments):
    result = CliRunner().invoke(app, ["testbed", "compose", *map(str, arguments)], catch_exceptions=False)
    return result.stdout


def test_committed_file_is_the_commands_output(monkeypatch):
    monkeypatch.chdir(CHECKOUT)
    assert render_compose() == (CHECKOUT / "docker-compose.yml").read_text()


def test_every_node_of_a_topology_is_a_service_published_on_loopback_only(tmp_path):
    write_topology(porto(50), tmp_path / "towers.json")
    render_compose(
        "--topology", tmp_path / "towers.json", "--base-port", 9200, "-o", tmp_path / "compose.yml"
    )
    services = yaml.safe_load((tmp_path / "compose.yml").read_text())["services"]

    assert list(services) == [*(f"node{index}" for index in range(50)), "prometheus", "grafana"]
    assert all(port.startswith("127.0.0.1:") for service in services.values() for port in service["ports"])
    assert services["node49"]["ports"] == ["127.0.0.1:9249:8470"]
    assert "./towers.json:/input/topology/towers.json:ro" in services["node49"]["volumes"]
    assert services["node0"]["build"]["context"] == str(CHECKOUT)
    assert '"node49:8470"' in services["prometheus"]["entrypoint"][-1]


def test_users_file_name_and_settings_stay_text(tmp_path):
    data = tmp_path / "a: $HOME #'{x}'.csv"
    write_panel(demo.load_demo_panel(2, weeks=1), data)
    render_compose(
        "--data", data, "--profile=paper", "--set", "overlay.fixed=null", "-o", tmp_path / "compose.yml"
    )
    node = yaml.safe_load((tmp_path / "compose.yml").read_text())["services"]["node1"]

    mount = node["volumes"][-1]
    assert (mount["source"], mount["read_only"]) == ("./a: $$HOME #'{x}'.csv", True)
    assert node["entrypoint"][3:] == [
        f"--data={mount['target']}",
        "--profile=paper",
        "--set=overlay.fixed=null",
    ]


@pytest.mark.parametrize(
    ("profile", "image", "torch"), [("default", "glnode", "TORCH"), ("paper", "glnode-torch", "TORCH=true")]
)
def test_only_the_paper_profile_builds_an_image_with_torch(profile, image, torch):
    node = yaml.safe_load(render_compose(f"--profile={profile}"))["services"]["node0"]
    assert (node["image"], node["build"]["args"][-1]) == (f"${{GLNODE_IMAGE:-{image}}}", torch)


def test_plugin_sources_are_mounted_but_not_their_directory(tmp_path, monkeypatch):
    monkeypatch.setattr(sys, "path", list(sys.path))
    (tmp_path / "mounted_merge.py").write_text("from mounted_rule import merge\n")
    (tmp_path / "mounted_rule.py").write_text("def merge(local, received, rng):\n    return local\n")
    render_compose(f"--set=protocol.merge={tmp_path}/mounted_merge.py:merge", "-o", tmp_path / "compose.yml")
    node = yaml.safe_load((tmp_path / "compose.yml").read_text())["services"]["node1"]

    assert node["volumes"][2:] == [
        f"./{name}:/input/plugins/{name}:ro" for name in ("mounted_merge.py", "mounted_rule.py")
    ]
    assert node["entrypoint"][-1] == "--set=protocol.merge=mounted_merge:merge"
    assert "PYTHONPATH=/input/plugins" in node["environment"]


def fail_tc(batch):
    raise InputError("tc failed: Specified qdisc kind is unknown.")


@pytest.mark.parametrize(
    ("requested", "tc", "expected"),
    [
        (None, str, "netem"),
        (None, fail_tc, "emulated"),
        ("emulated", str, "emulated"),
        ("none", str, "none"),
    ],
)
def test_netem_is_claimed_only_where_tc_succeeded(requested, tc, expected):
    assert choose_shaping(requested, Shaper({"node1": LinkShape(5)}, tc=tc)) == expected


def test_mandatory_netem_rejects_a_kernel_without_it():
    with pytest.raises(InputError, match="qdisc kind is unknown"):
        choose_shaping("netem", Shaper({"node1": LinkShape(5)}, tc=fail_tc))
