"""`glnode testbed`: real nodes on this machine, as processes or containers, and faults among them."""

import sys
from contextlib import redirect_stdout
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

import typer

from glnode.cli.options import AsJson, Overrides, Profile, print_json
from glnode.cli.reading import reading_flags
from glnode.common.errors import InputError

if TYPE_CHECKING:
    from glnode.common.settings import Layer
    from glnode.testbed.session import LiveResult

app = typer.Typer(name="testbed", help="Run a fleet of real nodes on this machine.", no_args_is_help=True)

DEFAULT_BASE_PORT = 8100
_MAX_REPLICA_ROWS = 20

Data = Annotated[
    Path | None, typer.Option(help="A file of series. By default, Auckland's pedestrian counts.")
]
Topology = Annotated[
    Path | None, typer.Option(help="By default a 3-edge-connected graph: Porto's, for 10 or 50 nodes.")
]
Nodes = Annotated[
    int | None, typer.Option(min=1, help="Number of nodes. By default, that of the data or topology, or 10.")
]
Step = Annotated[str | None, typer.Option(help="Combine the data's rows into steps, such as 15m.")]
BasePort = Annotated[int, typer.Option(min=1, max=65_535, help="Node i's API is on this port + i.")]
TestbedPort = Annotated[
    int | None, typer.Option("--base-port", help="Selects a testbed if several are running.")
]
Group = Annotated[str, typer.Argument(metavar="NODE", help="node3, or 3, or several: node0,node1.")]
Side = Annotated[
    str | None, typer.Argument(metavar="[NODE]", help="The other side. By default, all the rest.")
]


def _build_overrides(
    profile: str, step: str | None, reading: dict[str, str], overrides: list[str] | None
) -> "Layer":
    from glnode.common.settings import merge_layers, parse_overrides

    flags = {"profile": profile, "data": reading} | ({"step": step} if step else {})
    return merge_layers(flags, parse_overrides(overrides))


@app.command("up")
@reading_flags
def start_testbed(
    data: Data = None,
    topology: Topology = None,
    nodes: Nodes = None,
    base_port: BasePort = DEFAULT_BASE_PORT,
    profile: Profile = "default",
    duration: Annotated[str | None, typer.Option(help="End after this long, such as 60s.")] = None,
    out: Annotated[
        Path | None, typer.Option(help="Run `simulate`'s backtest on the nodes, and write its files here.")
    ] = None,
    mobility: Annotated[
        str | None,
        typer.Option(
            metavar="MODEL|FILE",
            help="Move the nodes through a zone: random-direction, mixed, or a file of taxi trips. "
            "--set floating.NAME=VALUE changes the scenario.",
        ),
    ] = None,
    time_scale: Annotated[
        float | None,
        typer.Option(min=0.01, max=100, help="With --mobility: scenario seconds per second. Default: 4."),
    ] = None,
    seed: Annotated[
        int | None, typer.Option(min=0, help="With --mobility: seed of the scenario. Default: 0.")
    ] = None,
    step: Step = None,
    overrides: Overrides = None,
    as_json: AsJson = False,
    *,
    reading: dict[str, str],
) -> None:
    """Start a process for each node, on loopback, and show them learn. Ctrl-C ends it."""
    from glnode.common.settings import parse_duration
    from glnode.testbed.display import Display
    from glnode.testbed.plan import make_plan

    try:
        duration_s = None if duration is None else parse_duration(duration)
    except ValueError as error:
        raise InputError(f"--duration: {error}") from None
    if duration_s == 0:
        raise InputError("--duration must be above 0. Leave it out to run until Ctrl-C.")
    layer = _build_overrides(profile, step, reading, overrides)
    display = Display(stderr=as_json)
    if mobility:
        from glnode.testbed.mobility import make_mobile_plan
        from glnode.testbed.session import run_mobile

        if topology or out:
            raise InputError(
                "--mobility cannot be combined with --topology or --out: contacts are the links."
            )
        mobile_plan = make_mobile_plan(mobility, data, nodes, layer, time_scale or 4, seed or 0)
        result = run_mobile(mobile_plan, base_port, duration_s, display)
        if as_json:
            print_json(result.model_dump())
        return
    if time_scale or seed is not None:
        raise InputError("--time-scale and --seed have an effect only with --mobility.")
    plan = make_plan(data, topology, nodes, layer, backtest=out is not None)
    if out is None:
        from glnode.testbed.session import run_live

        live_result = run_live(plan, base_port, duration_s, display)
        with redirect_stdout(sys.stderr if as_json else sys.stdout):
            _print_scaling(live_result)
        if as_json:
            print_json([node.model_dump() for node in live_result.nodes])
    else:
        from glnode.cli.display import print_backtest
        from glnode.testbed.backtest import run_backtest

        print_backtest(run_backtest(plan, base_port, duration_s, out, display), out, as_json)


def _print_scaling(result: "LiveResult") -> None:
    """Print the replica counts, and the sum of the nodes' dry-run accounts."""
    from glnode.cli.connection import print_records
    from glnode.cli.replicas import print_dry_run

    if result.replicas:
        print(f"\nReplicas to run now, for {len(result.replicas):,} series:")
        print_records(result.replicas[:_MAX_REPLICA_ROWS], ("node", "series", "reason"), ("replicas",))
    if started := [savings for savings in result.savings if savings["since"]]:
        totals = {
            policy: {
                key: None if value is None else sum(savings["total"][policy][key] for savings in started)
                for key, value in account.items()
            }
            for policy, account in started[0]["total"].items()
        }
        print_dry_run(started[0], totals)


@app.command("status")
def show_status(base_port: TestbedPort = None, as_json: AsJson = False) -> None:
    """Show the nodes of a running testbed, local or Compose."""
    from glnode.testbed.display import Display
    from glnode.testbed.faults import find_testbed
    from glnode.testbed.status import fetch_fleet_status

    testbed = find_testbed(base_port)
    fleet = fetch_fleet_status(testbed.base_port, testbed.size, testbed.model_count)
    if as_json:
        print_json([node.model_dump() for node in fleet])
    else:
        Display().print_result(fleet)


@app.command("stop")
def stop_nodes(
    nodes: Group,
    kill: Annotated[bool, typer.Option("--kill", help="Send SIGKILL, so the node cannot save.")] = False,
    base_port: TestbedPort = None,
) -> None:
    """Stop a node. Its state is kept."""
    from glnode.testbed.faults import find_testbed, parse_nodes

    testbed = find_testbed(base_port)
    names = parse_nodes(nodes, testbed.size)
    testbed.stop(names, kill=kill)
    print(f"{'Killed' if kill else 'Stopped'} {', '.join(names)}.")


@app.command("start")
def start_nodes(nodes: Group, base_port: TestbedPort = None) -> None:
    """Start a stopped node again, with its model and history."""
    from glnode.testbed.faults import find_testbed, parse_nodes

    testbed = find_testbed(base_port)
    names = parse_nodes(nodes, testbed.size)
    testbed.start(names)
    print(f"Started {', '.join(names)}.")


@app.command("cut")
def cut_links(one_side: Group, other_side: Side = None, base_port: TestbedPort = None) -> None:
    """Cut the link between two nodes, or every link between two groups."""
    _set_cut(one_side, other_side, base_port, cut=True)


@app.command("heal")
def heal_links(
    one_side: Annotated[str | None, typer.Argument(metavar="[NODE]", help="By default, every link.")] = None,
    other_side: Side = None,
    base_port: TestbedPort = None,
) -> None:
    """Undo a cut, or with no node named, all of them."""
    _set_cut(one_side, other_side, base_port, cut=False)


def _set_cut(one_side: str | None, other_side: str | None, base_port: int | None, *, cut: bool) -> None:
    from glnode.testbed.faults import find_testbed, parse_links

    testbed = find_testbed(base_port)
    links = parse_links(one_side, other_side, testbed.size)
    testbed.set_cut(links, cut=cut)
    sides = " and ".join(",".join(dict.fromkeys(side)) for side in zip(*links, strict=True))
    print(f"{'Cut' if cut else 'Healed'} {f'the links between {sides}' if one_side else 'every link'}.")


@app.command("compose")
@reading_flags
def write_compose_file(
    output: Annotated[Path | None, typer.Option("--output", "-o", help="By default, it is printed.")] = None,
    data: Data = None,
    topology: Topology = None,
    nodes: Nodes = None,
    base_port: BasePort = DEFAULT_BASE_PORT,
    profile: Profile = "default",
    step: Step = None,
    overrides: Overrides = None,
    *,
    reading: dict[str, str],
) -> None:
    """Write a Compose file: a container for each node, Prometheus and Grafana."""
    from glnode.testbed.compose import render_compose_file
    from glnode.testbed.plan import get_api_ports, make_plan

    plan = make_plan(data, topology, nodes, _build_overrides(profile, step, reading, overrides))
    flags = {"profile": profile, "nodes": nodes, "step": step, **reading}
    arguments = [f"--{flag.replace('_', '-')}={value}" for flag, value in flags.items() if value is not None]
    arguments += [f"--set={assignment}" for assignment in overrides or ()]
    inputs = {flag: path for flag, path in (("data", data), ("topology", topology)) if path}
    ports = get_api_ports(base_port, len(plan.names))
    text = render_compose_file(
        ports, arguments, inputs, plan.build_settings("node0"), output.parent if output else Path.cwd()
    )
    if output is None:
        print(text, end="")
    else:
        output.parent.mkdir(parents=True, exist_ok=True)
        output.write_text(text, encoding="utf-8")
        print(f"Wrote {output}, with {len(ports)} nodes. Start them: docker compose --file {output} up")


@app.command("node", hidden=True)
@reading_flags
def run_container_node(
    name: str,
    data: Data = None,
    topology: Topology = None,
    nodes: Nodes = None,
    profile: Profile = "default",
    step: Step = None,
    shaping: Annotated[str | None, typer.Option(envvar="GLNODE_PEERS_SHAPING")] = None,
    overrides: Overrides = None,
    *,
    reading: dict[str, str],
) -> None:
    """Run one node inside a Compose container."""
    from glnode.testbed.container import run_container
    from glnode.testbed.plan import make_plan

    overrides = [*(overrides or ()), *([f"peers.shaping={shaping}"] if shaping else ())]
    run_container(make_plan(data, topology, nodes, _build_overrides(profile, step, reading, overrides)), name)
