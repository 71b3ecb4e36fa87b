"""One plug-in file, unchanged, in a simulation, a sweep and ten real nodes."""

import json
from pathlib import Path

import pytest

from glnode.series.files import write_panel
from tests.sim.toys import generate_waves
from tests.testbed.running import FleetClient

EXAMPLES = Path(__file__).parents[3] / "examples"
SETTINGS = {
    "learning.model": "user_plugin:GruForecaster",
    "protocol.merge": "user_plugin.py:krum",
    "learning.learning_rate": 0.01,
    "learning.batch_size": 128,
    "learning.fallback": "false",  # so that the errors are the plug-in's own
    "protocol.max_updates": 30,
}


@pytest.mark.slow
@pytest.mark.timeout(1200)
def test_one_plugin_file_gives_the_same_error_in_a_simulation_a_sweep_and_ten_real_nodes(tmp_path):
    source = "\n".join((EXAMPLES / name).read_text() for name in ("gru.py", "krum.py"))
    (tmp_path / "user_plugin.py").write_text(source)
    (tmp_path / "sweep.toml").write_text("seeds = 1")
    write_panel(generate_waves(10, 500), tmp_path / "data.csv")
    fleet = FleetClient(10, tmp_path)
    flags = ["--data=data.csv", *(f"--set={name}={value}" for name, value in SETTINGS.items())]

    fleet.run_glnode("simulate", "--methods=gossip,naive", "--out=simulated", *flags)
    [row] = json.loads(fleet.run_glnode("sweep", "sweep.toml", "--out=sweep", "--json", *flags).stdout)
    fleet.run_glnode("testbed", "up", "--out=real", f"--base-port={fleet.base_port}", *flags)

    simulated, real = (
        json.loads((tmp_path / run / "metrics.json").read_text()) for run in ("simulated", "real")
    )
    error = simulated["gossip"]["classical"]["mmse"]
    print(f"simulated {error:.1f}, real {real['gossip']['classical']['mmse']:.1f}")
    assert error < 0.3 * simulated["naive"]["classical"]["mmse"]
    assert row["figures"]["classical.mmse"]["mean"] == pytest.approx(error)
    assert real["gossip"]["classical"]["mmse"] == pytest.approx(error, rel=0.1)
    assert [node["updates"] for node in real["gossip"]["nodes"].values()] == [30] * 10
    assert sum(node["merges"] for node in real["gossip"]["nodes"].values()) > 30
