import json

import pandas as pd
import pytest
from typer.testing import CliRunner

from glnode.cli.main import app
from glnode.common.errors import InputError
from glnode.series.files import write_panel
from tests.sim.toys import generate_waves


def test_a_failed_run_is_named_and_the_others_are_summarised(tmp_path):
    write_panel(generate_waves(2), tmp_path / "data.csv")
    (tmp_path / "sweep.toml").write_text('settings.run.methods = ["naive"]\ngrid.run.nodes = [2, 3]')
    command = ["sweep", str(tmp_path / "sweep.toml"), "--data", str(tmp_path / "data.csv")]
    command += ["--seeds", "2", "--workers", "1", "--out", str(tmp_path)]
    with pytest.raises(
        InputError, match=r"2 of the runs failed.*\nnodes=3, naive, seed 0: The data has 2 series"
    ):
        CliRunner().invoke(app, command, catch_exceptions=False)
    [mmse] = pd.read_csv(tmp_path / "summary.csv").query("figure == 'classical.mmse'").to_dict("records")
    assert (mmse["run.nodes"], mmse["seeds"]) == (2, 2)
    assert "nodes=2" in (tmp_path / "report.html").read_text()

    [row] = json.loads(CliRunner().invoke(app, [*command, "--set", "run.nodes=2", "--json"]).stdout)
    assert row["figures"]["classical.mmse"]["mean"] == pytest.approx(mmse["mean"])
