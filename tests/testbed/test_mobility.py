"""Real nodes that move through a zone and exchange models only in radio range."""

import json
import re
from dataclasses import replace

import numpy as np
import pytest

from glnode.common.errors import InputError
from glnode.daemon.client import Client
from glnode.studies.floating.contacts import ContactTrace
from glnode.studies.floating.simulation import simulate
from glnode.testbed.display import Display
from glnode.testbed.local import start_local_fleet
from glnode.testbed.mobility import MobilityDriver, Observation, make_mobile_plan
from glnode.testbed.shared import SharedDirectory
from glnode.testbed.status import format_summary
from tests.testbed.running import FleetClient, find_free_ports
from tests.waiting import wait_until


def make_plan(mobility="random-direction", nodes=None, overrides=None, **scenario):
    return make_mobile_plan(mobility, None, nodes, {"floating": scenario} | (overrides or {}), 4, seed=0)


@pytest.mark.parametrize("mobility", ["random-direction", "mixed"])
def test_plan_has_the_simulators_events_and_no_device_makes_two_visits_at_once(mobility):
    plan = make_plan(mobility, duration_s=600, models=2)
    expected = simulate(plan.scenario, seed=0).curves["over_time"]["model_availability"]

    assert plan.simulated["model_availability"].tolist() == expected.tolist()
    assert {observation.model for observation in plan.observations} == {0, 1}
    for device in range(plan.device_count):
        visits = np.flatnonzero(np.array(plan.devices) == device)
        assert (plan.trace.leave_s[visits[:-1]] <= plan.trace.enter_s[visits[1:]]).all()
    assert plan.build_settings(plan.names[-1]).overlay.fixed == tuple(plan.names[plan.device_count : -1])


@pytest.mark.parametrize(
    ("arguments", "cause"),
    [
        ({"mobility": "walk"}, "--mobility walk: expected random-direction"),
        ({"nodes": 60, "models": 2}, "120 processes; the limit is 100"),
        ({"overrides": {"zone": {"radius_m": 5}}}, "zone.radius_m: a testbed sets this itself"),
        ({"speed_m_s": 0}, "floating.speed_m_s"),
    ],
)
def test_invalid_scenario_is_rejected_before_any_node_starts(arguments, cause):
    with pytest.raises(InputError, match=cause):
        make_plan(**arguments)


def test_each_model_spreads_only_in_range_and_is_dropped_outside_the_zone():
    # Two devices with two models. Only model 1 gets an observation, at device 0.
    plan = make_plan(nodes=2, models=2)
    times_s = (
        np.array([0.0, 0]),
        np.array([300.0, 400]),
        np.array([[0, 1]]),
        np.array([100.0]),
        np.array([200.0]),
    )
    plan = replace(
        plan, trace=ContactTrace(*times_s), devices=[0, 1], observations=[Observation(0, 1, 0, 50)]
    )
    base_port = find_free_ports(4)
    with start_local_fleet(plan, base_port, Display()) as fleet:
        driver = MobilityDriver(plan, base_port, SharedDirectory(fleet.testbed.directory))

        def get_status_at(time_s):
            driver.now_s = time_s
            driver.advance(fleet.processes.running)
            return fleet.fetch_status()

        def list_holders_at(time_s):
            return [node.node for node in get_status_at(time_s) if node.has_model]

        wait_until(lambda: get_status_at(10)[2].updates and get_status_at(10)[2].updates >= 3)
        assert list_holders_at(60) == ["node2"]
        assert Client(f"127.0.0.1:{base_port + 2}").get("/v1/series") == []  # the observation has expired
        wait_until(lambda: list_holders_at(150) == ["node2", "node3"])
        assert list_holders_at(350) == ["node3"]
        status = fleet.fetch_status()

    assert [node.in_zone for node in status] == [False, True, False, True]
    assert format_summary(status) == "4/4 up, 1 in the zone, 0 with model 0, 1 with model 1"


@pytest.mark.slow
@pytest.mark.timeout(900)
def test_availability_on_twenty_moving_nodes_is_within_15_percent_of_the_simulators(tmp_path):
    client = FleetClient(20, tmp_path)
    arguments = ("--mobility=random-direction", "--nodes=20", "--set=floating.duration_s=360", "--json")
    output = client.run_glnode("testbed", "up", *arguments, f"--base-port={client.base_port}")
    result = json.loads(output.stdout)
    scenario = make_plan(nodes=20, duration_s=360).scenario
    print(result["model_availability"], simulate(scenario).model_availability)

    assert result["scenario"] == scenario.model_dump()
    assert result["model_availability"] == pytest.approx(simulate(scenario).model_availability, rel=0.15)
    # With no exchange only the observers hold a model, which must not pass the check above.
    assert simulate(scenario.copy_with(range_m=1e-3)).model_availability < 0.6 * result["model_availability"]
    holders = {node["node"] for node in result["nodes"] if node["has_model"]}
    assert holders == set(re.findall(r"held by (\w+)", output.stderr))
    assert all(node["in_zone"] for node in result["nodes"] if node["has_model"])
