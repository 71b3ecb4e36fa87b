import subprocess
import sys
import time

import pytest

from glnode.common.errors import InputError
from glnode.sim.costs import CostMeter
from glnode.sim.settings import RunSettings


def test_cpu_time_goes_to_the_phase_that_used_it():
    def burn_cpu():
        end = time.process_time() + 0.021
        while time.process_time() < end:
            pass

    meter = CostMeter()
    meter.run("fit", burn_cpu)
    costs = meter.to_dict()
    assert meter.cpu_seconds == costs["fit"]["cpu_seconds"] >= 0.02
    assert [cost["calls"] for cost in costs.values()] == [1, 0, 0]
    assert [cost["energy_joules"] for cost in costs.values()] == [None] * 3


def test_a_rise_in_peak_memory_goes_to_the_phase_that_caused_it():
    # A fork begins at its present size, and not at the peak that earlier tests reached.
    script = """if True:
        import os
        from glnode.sim.costs import CostMeter
        if os.fork():
            os.wait()
        else:
            meter = CostMeter()
            meter.run("receive", lambda: len(b"x" * 50_000_000))
            meter.run("send", lambda: len(b"x" * 20_000_000))
            print(*(cost.memory_rise_mb for cost in meter.phases.values()))
    """
    rises_mb = subprocess.check_output([sys.executable, "-c", script]).split()
    assert list(map(float, rises_mb)) == pytest.approx([0, 0, 50], abs=3)


def test_energy_is_what_the_counter_gained_during_the_phase(tmp_path):
    package = tmp_path / "intel-rapl/intel-rapl:0"
    package.mkdir(parents=True)
    for name, text in {
        "name": "package-0",
        "energy_uj": "5000000",
        "max_energy_range_uj": "99000000",
    }.items():
        (package / name).write_text(text)
    meter = CostMeter.from_settings(RunSettings(energy=True, energy_counters=tmp_path))
    count = (package / "energy_uj").write_text
    meter.run("fit", count, "8000000")
    count("98000000")  # between phases
    meter.run("send", count, "1000000")  # the counter wraps
    joules = {phase: cost["energy_joules"] for phase, cost in meter.to_dict().items()}
    assert joules == {"fit": pytest.approx(3, 1e-3), "send": pytest.approx(2, 1e-3), "receive": None}


@pytest.mark.parametrize("directory", ["empty", "absent"])
def test_energy_is_never_estimated(tmp_path, directory):
    (tmp_path / "empty").mkdir()
    with pytest.raises(InputError, match="no energy counter"):
        CostMeter.from_settings(RunSettings(energy=True, energy_counters=tmp_path / directory))
