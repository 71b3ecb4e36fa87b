import csv
import json

import pytest
from typer.testing import CliRunner

from glnode.cli.main import app
from glnode.common.errors import InputError
from tests.digits import write_digits


def run_study_command(*arguments):
    result = CliRunner().invoke(app, ["study", *map(str, arguments)], catch_exceptions=False)
    assert result.exit_code == 0, result.output
    return result.stdout


def test_teleportation_writes_the_table_the_curves_and_the_pictures(tmp_path):
    out, digits = tmp_path / "out", write_digits(tmp_path / "digits")
    flags = "--topologies", "ring-of-cliques", "--links", 2, "--nodes", 8, "--max-steps", 40, "--targets", 0.3
    printed = run_study_command("teleportation", "--mnist", digits, "--out", out, *flags)
    slow, fast = json.loads((out / "results.json").read_text())["runs"]
    assert (slow["rate"], fast["rate"]) == (0.01, 0.1)
    assert fast["targets"][0]["steps"] < slow["targets"][0]["steps"]
    assert f" {slow['targets'][0]['steps']} " in printed
    *_, last = (
        row for row in csv.DictReader((out / "curves.csv").read_text().splitlines()) if row["rate"] == "0.01"
    )
    assert float(last["q05"]) < float(last["mean"]) == pytest.approx(slow["final_accuracy"], abs=1e-5)
    assert len(list(out.rglob("*.png"))) == 4


@pytest.mark.parametrize(
    ("flags", "message"),
    [
        (["--topologies", "torus"], "topologies.*ring-of-cliques"),
        (["--targets", "80"], "targets.*less than or equal to 1"),
        (["--nodes", "10"], "multiple of"),
        (["--nodes", "4", "--links", "9"], "do not fit"),
        (["--set", "network.loss=0.1"], "only with --driver gossip"),
        (["--driver", "gossip", "--links", "0", "--set", "network.los=0"], "did you mean network.loss"),
    ],
)
def test_bad_flags_are_rejected_before_any_training(tmp_path, flags, message):
    with pytest.raises(InputError, match=message):
        run_study_command(
            "teleportation", "--mnist", write_digits(tmp_path, 200, 20), "--out", tmp_path, *flags
        )
    assert not list(tmp_path.rglob("*.npz"))


def test_spread_says_so_when_the_run_is_too_short_for_an_update_to_arrive():
    printed = run_study_command("spread", "--nodes", 7, "--updates", 3)
    assert "Synthetic" in printed
    assert "nearest 3 long 2" in printed
    assert printed.count("not reached") == 3
