"""`glnode savings`: what the replica policy would have saved on recorded load."""

import json
import sys
import time
from dataclasses import replace
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any

import typer

from glnode.cli.connection import CaFile, Token, create_client, format_cell
from glnode.cli.flag_group import add_flag_group
from glnode.cli.options import AsJson, Overrides, print_json
from glnode.cli.reading import reading_flags
from glnode.common.errors import InputError

if TYPE_CHECKING:
    from glnode.daemon.settings import NodeSettings
    from glnode.protocol.learner import Weights
    from glnode.sim.savings.results import Savings

app = typer.Typer()

_MAX_PRINTED_SERIES = 20
_POLICY_FLAGS = {
    "capacity": ("RATE", "The requests a second that one replica serves at full load."),
    "startup": ("DURATION", "The time from requesting a replica until it serves. [default: 1m]"),
    "min_replicas": ("COUNT", "The lower bound; 0 allows scale to zero. [default: 1]"),
    "max_replicas": ("COUNT", "The upper bound."),
    "unserved_penalty": ("FACTOR", "The cost of unserved load, relative to a replica's. [default: 100]"),
    "price": ("AMOUNT", "The price of one replica-hour."),
    "currency": ("LABEL", "The label of --price. [default: USD]"),
    "baseline_utilization": ("FRACTION", "The reactive autoscalers' configured target. [default: 0.7]"),
}
_PROMETHEUS_FLAGS = {
    "prometheus": ("URL", "Read the load from this Prometheus server."),
    "counter": ("SELECTOR", "With --prometheus: a request counter, such as http_requests_total."),
    "query": ("PROMQL", "With --prometheus: any PromQL, in place of --counter."),
    "label": ("NAME", "With --prometheus: the label that names each service. [default: one total]"),
}


@app.command("savings")
@reading_flags
@add_flag_group("prometheus_flags", _PROMETHEUS_FLAGS)
@add_flag_group("policy", _POLICY_FLAGS)
def report_savings(
    out: Annotated[
        Path,
        typer.Option(metavar="DIR", help="The directory for report.html, savings.json and replicas.csv."),
    ] = Path("savings"),
    data: Annotated[Path | None, typer.Option(metavar="FILE", help="Read the load from this file.")] = None,
    url: Annotated[
        str | None,
        typer.Option("--url", metavar="URL", help="Read the load, events and settings of this node."),
    ] = None,
    start: Annotated[
        str | None,
        typer.Option(
            "--from", metavar="TIME", help="The start of the replay. [default: the last 20% of rows]"
        ),
    ] = None,
    history: Annotated[
        str, typer.Option(metavar="DURATION", help="How much to read from Prometheus or a node.")
    ] = "28d",
    step: Annotated[
        str | None, typer.Option(metavar="DURATION", help="The forecast step. [default: that of the rows]")
    ] = None,
    baseline: Annotated[
        str | None,
        typer.Option(metavar="hpa|keda|knative", help="The autoscaler that you use. [default: hpa]"),
    ] = None,
    events: Annotated[
        Path | None, typer.Option(metavar="FILE", help="A JSON array of events, as /v1/events returns it.")
    ] = None,
    model: Annotated[
        Path | None, typer.Option(metavar="FILE", help="Frozen weights from `glnode model export`.")
    ] = None,
    train: Annotated[
        bool,
        typer.Option(help="Train on the rows before --from, as a node would. The weights then stay frozen."),
    ] = True,
    config: Annotated[
        Path | None,
        typer.Option(metavar="FILE", help="A node's config, for its policy, step and Prometheus."),
    ] = None,
    processes: Annotated[
        int,
        typer.Option(min=1, max=256, metavar="COUNT", help="Processes for a large replay, of 0.4 GB each."),
    ] = 2,
    token: Token = None,
    ca_file: CaFile = None,
    overrides: Overrides = None,
    as_json: AsJson = False,
    *,
    policy: dict[str, str],
    prometheus_flags: dict[str, str],
    reading: dict[str, str],
) -> None:
    """Report what glnode's replica counts would have saved against the HPA, KEDA and Knative.

    It replays recorded load from --data, --prometheus or --url. Each decision uses only earlier rows.
    """
    from glnode.cli.display import show_progress
    from glnode.common.files import replace_text
    from glnode.common.settings import parse_overrides
    from glnode.daemon.sources.promql import list_sources
    from glnode.series.observations import SECOND_US, parse_timestamp
    from glnode.sim.output import prepare_output
    from glnode.sim.savings import history as histories
    from glnode.sim.savings.baselines import AUTOSCALERS
    from glnode.sim.savings.replay import DEFAULT_UPDATE_COUNT, ReplayOptions, replay_history
    from glnode.sim.savings.results import write_replicas

    if sum(map(bool, (data, url, prometheus_flags))) > 1:
        raise InputError("Pass only one of --data, --prometheus and --url.")
    if baseline not in (None, *AUTOSCALERS):
        raise InputError(f"--baseline {baseline!r} is not one of {', '.join(AUTOSCALERS)}.")
    duration_s = _parse_flag("--history", history, _parse_positive_seconds)
    client = create_client(url, token, ca_file, timeout_s=300) if url else None
    layers: list[dict[str, Any]] = [histories.read_node_settings(client)] if client else []
    layers += [{"policy": policy, "data": reading}, {"step": step} if step else {}]
    layers += [_build_prometheus_layer(prometheus_flags), parse_overrides(overrides)]
    settings = _load_settings(config, layers, policy)
    sources = list_sources(settings.prometheus)
    if not (data or client or sources):
        raise InputError("Name the load to replay, with --data FILE, --prometheus URL or --url NODE.")
    if not (settings.policy.capacity or any(each.capacity for each in settings.policy.series.values())):
        raise InputError("Pass --capacity: the requests a second that one replica serves at full load.")
    step_s = settings.step if "step" in settings.model_fields_set else None
    timezone = settings.data.timezone
    start_s = None if start is None else _parse_flag("--from", start, parse_timestamp, timezone) // SECOND_US
    file_events = () if events is None else histories.parse_events(_read_json(events), str(events))

    with show_progress() as on_progress:
        on_progress("reading the load", 0)
        if data:
            load = histories.read_file_history(data, settings.data, step_s)
        elif client:
            load = histories.read_node_history(client, duration_s, on_progress)
        else:
            end_s = int(time.time() - max(source.delay for source in sources))
            load = histories.read_prometheus_history(sources, duration_s, end_s, step_s, timezone)
        weights = None if model is None else _read_weights(model, settings, step_s or load.rows.step_s)
        update_count = DEFAULT_UPDATE_COUNT if train and model is None else 0
        options = ReplayOptions(
            settings.policy, settings.learning, step_s, start_s, baseline, weights, update_count, processes
        )
        prepare_output(out)
        replay = replay_history(replace(load, events=(*load.events, *file_events)), options, on_progress)
        on_progress("writing the report", 1)
        from glnode.sim.report.savings import render_report

        report = render_report(replay)
        write_replicas(replay, out / "replicas.csv")
        replace_text(out / "savings.json", replay.savings.model_dump_json(indent=1) + "\n")
        replace_text(out / "report.html", report)
    for note in replay.savings.notes:
        print(f"note: {note}", file=sys.stderr)
    if as_json:
        return print_json(replay.savings.model_dump(mode="json"))
    _print_savings(replay.savings)
    return print(f"\nOpen {out / 'report.html'}. The same directory has savings.json and replicas.csv.")


def _parse_flag(flag: str, text: str, parse: Any, *arguments: str) -> int:
    try:
        return parse(text, *arguments)
    except (ValueError, InputError) as error:
        raise InputError(f"{flag}: {error}") from None


def _parse_positive_seconds(text: str) -> int:
    from glnode.common.settings import parse_duration

    if not 60 <= (duration_s := parse_duration(text)) <= 3650 * 86_400:
        raise ValueError(f"{text!r} is not between 1m and 3650d")
    return int(duration_s)


def _build_prometheus_layer(flags: dict[str, str]) -> dict[str, Any]:
    if not flags:
        return {}
    values = {"url" if key == "prometheus" else key: value for key, value in flags.items()}
    if "url" in values and not values.keys() & {"counter", "query"}:
        raise InputError("--prometheus needs --counter, such as --counter http_requests_total --label job.")
    return {"prometheus": values | ({"name": "total"} if "url" in values and "label" not in values else {})}


def _load_settings(
    config: Path | None, layers: list[dict[str, Any]], flags: dict[str, str]
) -> "NodeSettings":
    """Load the settings. An error in a policy flag names the flag and its value."""
    from glnode.daemon.config import load_settings

    try:
        return load_settings(config, *layers)
    except InputError as error:
        message = str(error)
        for key, value in flags.items():
            message = message.replace(f"policy.{key}:", f"--{key.replace('_', '-')} {value} (policy.{key}):")
        raise InputError(message) from None


def _read_json(path: Path) -> Any:
    try:
        return json.loads(path.read_bytes())
    except (ValueError, RecursionError) as error:
        raise InputError(f"{path} is not valid JSON: {error}") from None


def _read_weights(path: Path, settings: "NodeSettings", step_s: int) -> "Weights | None":
    from glnode.daemon import model_file
    from glnode.learning.factory import make_forecaster

    saved = model_file.decode(path.read_bytes())
    forecaster = make_forecaster(settings.learning, step_s, seed=0)
    if saved.signature != forecaster.signature or saved.served.shape != forecaster.initial_weights().shape:
        raise InputError(
            f"{path} holds the model {saved.signature!r}, but the replay needs {forecaster.signature!r}. "
            "Pass the node's --step or --config."
        )
    return saved.served if saved.model.age else None


def _print_savings(savings: "Savings") -> None:
    from glnode.cli.display import print_table
    from glnode.sim.savings.results import (
        POLICY_LABELS,
        format_amount,
        format_percentage,
        select_distinct_policies,
    )

    has_price = savings.total["glnode"].cost is not None
    headings = ["Policy", "Replica-hours", *[savings.currency] * has_price, "Unserved", "Minutes short"]
    rows = [
        [
            POLICY_LABELS[name],
            format_amount(account.replica_hours),
            *[format_amount(account.cost or 0)] * has_price,
            format_percentage(account.unserved_fraction),
            *(
                f"{count:,.0f}"
                for count in (account.underprovisioned_minutes, account.cold_starts, account.scaling_actions)
            ),
        ]
        for name, account in savings.total.items()
        if name in select_distinct_policies(savings)
    ]
    print(savings.summary, end="\n\n")
    print_table([*headings, "Cold starts", "Actions"], rows)
    print()
    series = list(savings.series.items())
    rows = [
        [format_cell(name), entry.explanation, f"{-entry.saving:+z.0%}"]
        for name, entry in series[:_MAX_PRINTED_SERIES]
    ]
    print_table(["Service", "Result", "Replica-hours"], rows, 2)
    if len(series) > _MAX_PRINTED_SERIES:
        print(f"The report has the other {len(series) - _MAX_PRINTED_SERIES:,} services.")
