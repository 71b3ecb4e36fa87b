"""`glnode floating` as a user types it."""

import json
import re

import pytest
from typer.testing import CliRunner

from glnode.cli.floating import FLAGS, app
from glnode.common.errors import InputError
from glnode.studies.floating.scenario import Scenario

SMALL = "--nodes 20 --radius 30 --duration 5m --warm-up 2m"


def run_floating(command):
    result = CliRunner().invoke(app, command.split(), catch_exceptions=False)
    assert result.exit_code == 0, result.output
    return result.stdout


def test_solve_and_simulate_share_defaults_and_agree():
    theory, simulated = json.loads(run_floating("solve --json")), json.loads(run_floating("simulate --json"))
    assert theory["scenario"] == simulated["scenario"]
    for name in ("model_availability", "busy_fraction"):
        assert theory[name] == pytest.approx(simulated[name], rel=0.1)


def test_flag_and_set_mean_the_same():
    by_flag = run_floating("solve --json --range 8 --lifetime 10m")
    assert by_flag == run_floating("solve --json --set floating.range_m=8 --set floating.lifetime_s=600")
    assert by_flag != run_floating("solve --json")


def test_help_states_the_real_defaults():
    for name, (_, text, *_) in FLAGS.items():
        documented = re.search(r"\[default: (.*)\]", text)
        assert getattr(Scenario(), name) == (documented and float(documented[1]))


def test_unstable_setting_is_reported_with_the_load_at_which_it_starts():
    assert re.search("UNSTABLE.*starts at a load of 29 ", run_floating("solve --load 40"))
    result = json.loads(run_floating("solve --load 40 --json"))
    assert (result["stable"], round(result["unstable_load"])) == (False, 29)


def test_sparse_zone_is_reported_as_not_floating():
    assert "does not float" in run_floating("simulate --nodes 10")


@pytest.mark.parametrize(
    ("arguments", "cause"),
    [
        ("--nodes many", "floating.nodes"),
        ("--load nan", "floating.load"),
        ("--speed 0", "floating.speed_m_s"),
        ("--side 100", "does not fit the square"),
        ("--set floating.node=3", "did you mean floating.nodes"),
    ],
)
def test_bad_setting_is_named(arguments, cause):
    with pytest.raises(InputError, match=cause):
        run_floating(f"solve {arguments}")


def test_capacity_gives_a_plan_and_a_plot(tmp_path):
    assert "-limited" in run_floating(f"capacity {SMALL} --max-models 2 --out {tmp_path}")
    assert (tmp_path / "capacity.png").read_bytes().startswith(b"\x89PNG")
    result = json.loads(run_floating(f"capacity {SMALL} --max-models 2 --json"))
    assert result["best"]["models"] == result["best_in_simulation"]["models"] == 2


def test_compare_has_a_row_for_each_load_even_an_unstable_one(tmp_path):
    table = run_floating(f"compare {SMALL} --load 0.2,50 --runs 1 --out {tmp_path}")
    assert re.findall(r"^ *20 +(\S+)", table, re.MULTILINE) == ["0.2", "50"] * 3
    assert (tmp_path / "spread.png").read_bytes().startswith(b"\x89PNG")
