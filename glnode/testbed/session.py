"""One run of `testbed up`: print the plan, show progress, and end with a summary."""

import math
import shlex
import sys
from contextlib import suppress
from pathlib import Path
from shutil import which
from typing import Any, NamedTuple

from pydantic import BaseModel

from glnode.common.errors import InputError
from glnode.daemon.client import Client, build_route
from glnode.studies.floating.scenario import Scenario
from glnode.testbed.display import Display
from glnode.testbed.local import START_TIMEOUT_S, LocalFleet, start_local_fleet
from glnode.testbed.mobility import MobilePlan, MobilityDriver
from glnode.testbed.plan import PEAK_REPLICAS, ReplayPlan
from glnode.testbed.shared import SharedDirectory
from glnode.testbed.status import NodeStatus, build_node_url


class MobileResult(BaseModel):
    """The schema of `testbed up --mobility ... --json`. Availability is null during the warm-up."""

    model_availability: float | None
    simulated_model_availability: float | None
    scenario_time_s: float
    scenario: Scenario
    nodes: list[NodeStatus]


class LiveResult(NamedTuple):
    """The state of the fleet at the end of a run."""

    nodes: list[NodeStatus]
    replicas: list[dict[str, Any]]  # the entries of every node's /v1/replicas, each with its `node`
    savings: list[dict[str, Any]]  # every node's /v1/savings


def run_live(plan: ReplayPlan, base_port: int, duration_s: float | None, display: Display) -> LiveResult:
    """Replay the data until `duration_s` has passed or the user interrupts."""
    show_plan(plan, display)
    with start_local_fleet(plan, base_port, display) as fleet:
        show_commands(fleet, display, plan.get_panel("node0").names[0])
        _show_duration(duration_s, display)
        status = fleet.run_until(duration_s or math.inf, lambda _: False)
        display.print_line()
        _show_forecast(plan, base_port, display)
        display.print_result(status)
        result = LiveResult(status, [], [])
        for node in status:
            with suppress(InputError):  # the node is down
                client = Client(node.url, timeout_s=10)
                result.replicas.extend(
                    {"node": node.node} | entry for entry in client.get("/v1/replicas")["replicas"]
                )
                result.savings.append(client.get("/v1/savings"))
    _check_failures(fleet)
    return result


def run_mobile(plan: MobilePlan, base_port: int, duration_s: float | None, display: Display) -> MobileResult:
    """Move the nodes until the scenario ends, `duration_s` has passed or the user interrupts."""
    scenario = plan.scenario
    display.print_field(
        "Nodes",
        f"{plan.device_count} moving devices, {len(plan.names)} processes: one per device and model",
    )
    display.print_field("Zone", f"radius {scenario.radius_m:.4g} m, radio range {scenario.range_m:g} m")
    display.print_field(
        "Motion", f"{plan.mobility}, {scenario.end_s:,g} s at up to {plan.time_scale:g} times real time"
    )
    display.print_field("Data", plan.credit)
    with start_local_fleet(plan, base_port, display) as fleet:
        show_commands(fleet, display, None)
        _show_duration(duration_s, display)
        driver = MobilityDriver(plan, base_port, SharedDirectory(fleet.testbed.directory))

        def record_status(status: list[NodeStatus]) -> bool:
            driver.record_status(status)
            return driver.is_finished

        fleet.run_until(START_TIMEOUT_S, lambda status: all(node.is_reachable for node in status))
        status = fleet.run_until(
            duration_s or math.inf, record_status, lambda: driver.advance(fleet.processes.running)
        )
    display.print_line()
    display.print_result(status)
    measured, simulated = driver.compute_availability() or (None, None)
    if measured is None:
        display.print_line(f"Availability is measured after {scenario.warm_up_s:g} s of scenario time.")
    else:
        display.print_line(
            f"Model availability from {scenario.warm_up_s:,g} s to {driver.now_s:,.0f} s of the scenario: "
            f"{measured:.3f} on these nodes, {simulated:.3f} in the simulator."
        )
    _check_failures(fleet)
    return MobileResult(
        model_availability=measured,
        simulated_model_availability=simulated,
        scenario_time_s=driver.now_s,
        scenario=scenario,
        nodes=status,
    )


def _check_failures(fleet: LocalFleet) -> None:
    if fleet.failed:
        raise InputError(f"{', '.join(fleet.failed)} failed during the run; the log is above.")


def _show_duration(duration_s: float | None, display: Display) -> None:
    ending = "until Ctrl-C" if duration_s is None else f"for {duration_s:g} s, or until Ctrl-C"
    display.print_line(f"Running {ending}.\n")


def show_plan(plan: ReplayPlan, display: Display) -> None:
    sites, settings = plan.sites, plan.build_settings(plan.names[0])
    graph = sites.graph
    shaping = "delays emulated" if settings.peers.shaping == "emulated" else "not shaped"
    replay = "held back" if plan.backtest else f"replayed at {settings.clock.speed:,g} times real time"
    display.print_field(
        "Nodes", f"{len(graph)} on 127.0.0.1, a process each, {settings.profile} profile, found by mDNS"
    )
    if any(name != site for name, site in plan.site_ids.items()):
        display.print_field("", ", ".join(f"{name} is {site}" for name, site in plan.site_ids.items()))
    about = ". ".join(str(graph.graph[key]) for key in ("name", "credit") if key in graph.graph)
    display.print_field("Links", f"{graph.number_of_edges()}, {shaping}. {about}".strip())
    display.print_field("Data", sites.credit or sites.source)
    display.print_field("", f"The first {sites.first:,} steps are history. The rest is {replay}.")
    if not plan.backtest and "capacity" not in plan.overrides.get("policy", {}):
        display.print_field(
            "Policy",
            f"A replica serves 1/{PEAK_REPLICAS} of its node's peak load (policy.capacity).",
        )
    for note in sites.notes:
        display.print_field("Note", note)


def show_commands(fleet: LocalFleet, display: Display, series: str | None) -> None:
    url = build_node_url(fleet.testbed.base_port, 0)
    route = build_route("/v1/forecast", series) if series else "/v1/position"
    # `make demo` runs a glnode that is not on the PATH.
    glnode = "glnode" if which("glnode") or Path(sys.argv[0]).name != "glnode" else shlex.quote(sys.argv[0])
    display.print_field("Logs", f"{fleet.testbed.directory}/node*.log, until the run ends")
    display.print_line(
        f"\nWhile it runs, open {url} in a browser, or try these in another terminal:\n"
        f"  curl {url}{route}\n"
        f"  {glnode} status --url {url}\n"
        f"  {glnode} testbed stop {fleet.plan.names[-1]}    # also start, cut and heal\n"
    )


def _show_forecast(plan: ReplayPlan, base_port: int, display: Display) -> None:
    with suppress(InputError):  # node0 is down, or has no forecast yet
        path = build_route("/v1/forecast", plan.get_panel("node0").names[0])
        forecast = Client(build_node_url(base_port, 0), timeout_s=3).get(path)
        display.print_forecast("node0", forecast)
