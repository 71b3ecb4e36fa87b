import json

import pytest
from typer.testing import CliRunner

from glnode.cli.main import app
from glnode.common.errors import InputError
from glnode.series.files import write_panel
from tests.sim.toys import generate_waves


@pytest.fixture
def simulate(tmp_path):
    write_panel(generate_waves(2), tmp_path / "data.csv")
    command = ["simulate", "--data", str(tmp_path / "data.csv"), "--out", str(tmp_path / "new/out")]
    return lambda *flags: CliRunner().invoke(app, [*command, *flags], catch_exceptions=False).stdout


def test_the_table_has_a_row_for_each_method(simulate):
    lines = simulate(
        "--set", "protocol.max_updates=2", "--step", "2h", "--methods", "gossip,naive"
    ).splitlines()
    assert lines[0] == "data.csv: 2 series on 2 nodes, 96 rows to train and 24 to test, default profile"
    assert [line.split()[0] for line in lines[4:6]] == ["gossip", "naive"]


def test_json_is_the_metrics_file(simulate, tmp_path):
    printed = json.loads(simulate("--methods", "naive", "--nodes", "1", "--json"))
    assert printed == json.loads((tmp_path / "new/out/metrics.json").read_text())
    assert list(printed["naive"]["nodes"]) == ["node0"]


def test_a_wrong_setting_is_named_and_nothing_is_written(simulate, tmp_path):
    with pytest.raises(InputError, match=r"did you mean network\.loss"):
        simulate("--set", "network.los=0.1")
    assert not (tmp_path / "new").exists()
