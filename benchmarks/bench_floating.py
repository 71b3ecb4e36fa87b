"""Floating Gossip: the equations, the simulation at two sizes, and contact finding."""

import subprocess
import sys
from collections.abc import Iterable
from functools import partial
from pathlib import Path

import numpy as np
from scipy.spatial import KDTree

from benchmarks.measure import Row, measure_min_seconds
from glnode.studies.floating.contacts import find_contacts
from glnode.studies.floating.mobility import Segments, generate_random_paths
from glnode.studies.floating.scenario import Scenario
from glnode.studies.floating.simulation import simulate
from glnode.studies.floating.theory import find_unstable_load, solve_scenario

DEFAULT_SCENARIO = Scenario()
SIZES = {
    "200 nodes": DEFAULT_SCENARIO,
    "2,000 nodes, same density": Scenario(nodes=2000, radius_m=100 * 10**0.5),
    "2,000 nodes, same zone (100 times the contacts)": Scenario(nodes=2000),
}


def count_contacts_by_time_steps(paths: Segments, scenario: Scenario) -> int:
    """The baseline: search for pairs in range once a second, which misses the shortest contacts."""
    before: set[tuple[int, int]] = set()
    contacts = 0
    for now in range(int(scenario.end_s)):
        active = np.flatnonzero((paths.start_s <= now) & (now < paths.end_s))
        close = KDTree(paths.get_position(active, now)).query_pairs(scenario.range_m, output_type="ndarray")
        pairs = set(map(tuple, paths.node[active][close].tolist()))
        contacts, before = contacts + len(pairs - before), pairs
    return contacts


def time_command(*arguments: str) -> float:
    command = [sys.executable, "-m", "glnode", "floating", *arguments, "--json"]
    return measure_min_seconds(
        partial(subprocess.run, command, check=True, stdout=subprocess.DEVNULL), repeats=2
    )


def run(data_dir: Path | None) -> Iterable[Row]:
    for scenario in (DEFAULT_SCENARIO, Scenario(nodes=2000)):
        seconds = measure_min_seconds(lambda s=scenario: (solve_scenario(s), find_unstable_load(s)))
        yield Row(
            "floating solve", "library", f"{scenario.nodes:,} nodes", 1000 * seconds, "ms", "target", 100
        )
    yield Row("floating solve", "CLI", "200 nodes", time_command("solve"), "s")

    for interface in ("library", "CLI"):
        baseline = "target", 20.0
        for label, scenario in SIZES.items():
            if interface == "library":
                seconds = measure_min_seconds(partial(simulate, scenario), repeats=2)
            else:
                size = "--nodes", str(scenario.nodes), "--radius", str(scenario.radius_m)
                seconds = time_command("simulate", *size)
            yield Row("floating simulate, an hour", interface, label, seconds, "s", *baseline)
            if scenario is DEFAULT_SCENARIO:
                baseline = "15 times the 200 nodes", 15 * seconds

    for label, scenario in list(SIZES.items())[:2]:
        paths = generate_random_paths(scenario, np.random.default_rng(0))
        exact = measure_min_seconds(partial(find_contacts, paths, scenario))
        stepped = measure_min_seconds(partial(count_contacts_by_time_steps, paths, scenario), repeats=1)
        yield Row("finding contacts", "library", label, exact, "s", "k-d tree each second", stepped)
