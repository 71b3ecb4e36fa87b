"""Build dashboards/glnode.json with Grafana's SDK. Run `python deploy/grafana/build.py` after a change."""

from pathlib import Path

from grafana_foundation_sdk.builders import common as style
from grafana_foundation_sdk.builders import dashboard, geomap, prometheus, stat, timeseries
from grafana_foundation_sdk.cog.encoder import JSONEncoder
from grafana_foundation_sdk.models import common
from grafana_foundation_sdk.models import dashboard as model
from grafana_foundation_sdk.models.geomap import TooltipMode
from grafana_foundation_sdk.models.prometheus import PromQueryFormat

OUTPUT = Path(__file__).parent / "dashboards" / "glnode.json"
SOURCE = common.DataSourceRef(type_val="prometheus", uid="prometheus")
NODE = 'instance="$node"'
SERIES = f'{NODE}, series="$series"'
UP = 'up{job="glnode"}'


def build_queries(expressions):
    """Return one query for each item of `expressions`, which maps legends to PromQL."""
    return [
        prometheus.Dataquery()
        .datasource(SOURCE)
        .ref_id(chr(ord("A") + index))
        .expr(text)
        .legend_format(legend)
        for index, (legend, text) in enumerate(expressions.items())
    ]


def build_thresholds(base, *steps):
    """`base` is a colour, and each of `steps` a (minimum value, colour) pair."""
    thresholds = [model.Threshold(value=value, color=colour) for value, colour in [(None, base), *steps]]
    return dashboard.ThresholdsConfig().mode(model.ThresholdsMode.ABSOLUTE).steps(thresholds)


def build_override(colour, **custom):
    fixed = model.DynamicConfigValue("color", {"mode": "fixed", "fixedColor": colour})
    return [fixed, *(model.DynamicConfigValue(f"custom.{key}", value) for key, value in custom.items())]


def configure_panel(panel, title, description, span, height):
    return panel.title(title).description(description).datasource(SOURCE).span(span).height(height)


def build_stat(title, description, expression, thresholds, unit="short", legend=""):
    return (
        configure_panel(stat.Panel(), title, description, span=4, height=4)
        .targets([query.instant() for query in build_queries({legend: expression})])
        .unit(unit)
        .thresholds(thresholds)
        .graph_mode(common.BigValueGraphMode.NONE)
        .reduce_options(style.ReduceDataOptions().calcs(["lastNotNull"]))
    )


def build_chart(title, description, expressions, unit="short", span=8, height=8):
    legend = style.VizLegendOptions().show_legend(True).display_mode(common.LegendDisplayMode.LIST)
    return (
        configure_panel(timeseries.Panel(), title, description, span, height)
        .targets([query.range() for query in build_queries(expressions)])
        .unit(unit)
        .min(0)
        .show_points(common.VisibilityMode.NEVER)
        .legend(legend.placement(common.LegendPlacement.BOTTOM))
        .tooltip(
            style.VizTooltipOptions().mode(common.TooltipDisplayMode.MULTI).sort(common.SortOrder.DESCENDING)
        )
    )


def format_error_sum(method, by="", where=""):
    return f'sum by ({by}) (glnode_forecast_error{{method="{method}"{where and ", " + where}}})'


def format_rate(counter, by="instance"):
    return f"sum by ({by}) (rate({counter}[$__rate_interval]))"


def build_fleet_map():
    # last_over_time keeps a stopped node on the map.
    position = 'max by (instance) (last_over_time(glnode_position_degrees{{axis="{}"}}[1d]))'.format
    columns = {
        "latitude": position("latitude"),
        "longitude": position("longitude"),
        "neighbours": f"max by (instance) (glnode_neighbours) or max by (instance) ({UP}) - 1",
    }
    targets = [query.instant().format(PromQueryFormat.TABLE) for query in build_queries(columns)]
    names = {f"Value #{target.build().ref_id}": name for target, name in zip(targets, columns, strict=True)}
    location = style.FrameGeometrySource().mode(common.FrameGeometrySourceMode.COORDS)
    marker = {
        "color": {"field": "neighbours"},
        "size": {"fixed": 9},
        "opacity": 0.8,
        "text": {"mode": "field", "field": "instance", "fixed": ""},
        "textConfig": {"fontSize": 12, "offsetY": -18},
    }
    nodes = (
        style.MapLayerOptions()
        .type("markers")
        .name("Nodes")
        .tooltip(True)
        .location(location.latitude("latitude").longitude("longitude"))
        .config({"showLegend": False, "style": marker})
    )
    description = (
        "Green has neighbours, orange has none, red (-1) is down. A node needs the position setting."
    )
    return (
        configure_panel(geomap.Panel(), "The fleet", description, span=9, height=12)
        .targets(targets)
        .with_transformation(model.DataTransformerConfig("merge", options={}))
        .with_transformation(
            model.DataTransformerConfig(
                "organize", options={"excludeByName": {"Time": True}, "renameByName": names}
            )
        )
        .color_scheme(dashboard.FieldColor().mode(model.FieldColorModeId.THRESHOLDS))
        .thresholds(build_thresholds("red", (0, "orange"), (1, "green")))
        .view(geomap.MapViewConfig().id("fit").all_layers(True).padding(15).zoom(15))
        .controls(geomap.ControlsOptions().show_zoom(True).show_attribution(True))
        .basemap(style.MapLayerOptions().type("default").name("Map"))
        .layers([nodes])
        .tooltip(geomap.TooltipOptions().mode(TooltipMode.DETAILS))
    )


def build_forecast_chart():
    # The node pairs each actual with its forecast. PromQL's offset could not, on a testbed's fast data clock.
    forecast = f'glnode_observed_forecast{{{{{SERIES}, stat="{{}}"}}}}'.format
    expressions = {
        "90%": forecast("q90"),
        "10%": forecast("q10"),
        "forecast": forecast("mean"),
        "actual": f"glnode_observed{{{SERIES}}}",
    }
    description = (
        "Each closed step, with the forecast and the 10-90% band that were served for it one step before."
    )
    return (
        build_chart("Forecast against actual: $series on $node", description, expressions, span=15, height=12)
        .line_interpolation(common.LineInterpolation.STEP_AFTER)
        .override_by_name("90%", build_override("blue", lineWidth=0, fillOpacity=22, fillBelowTo="10%"))
        .override_by_name("10%", build_override("blue", lineWidth=0))
        .override_by_name("forecast", build_override("blue", lineWidth=2))
        .override_by_name("actual", build_override("text", lineWidth=2))
    )


def build_fleet_panels():
    shaping = build_stat(
        "Link shaping",
        "netem is the kernel's; emulated is the node's own transport; none means that links are not shaped.",
        "count by (mode) (glnode_link_shaping == 1)",
        build_thresholds("text"),
        legend="{{mode}}",
    )
    return [
        build_stat(
            "Nodes up",
            "The fraction of targets that are scraped.",
            f"avg({UP})",
            build_thresholds("red", (1, "green")),
            "percentunit",
        ),
        build_stat(
            "Error over naive's",
            "Below 100%, forecasts beat repeating the last value.",
            f"{format_error_sum('served')} / {format_error_sum('naive')}",
            build_thresholds("green", (1, "orange")),
            "percentunit",
        ),
        build_stat("Series", "Over the whole fleet.", "sum(glnode_series)", build_thresholds("text")),
        build_stat(
            "Stale series",
            "Series with no recent data.",
            "sum(glnode_series_stale)",
            build_thresholds("green", (1, "orange")),
        ),
        build_stat(
            "Alerts firing",
            "From deploy/prometheus/alerts.yml.",
            'count(ALERTS{alertstate="firing", alertname=~"Glnode.+"}) or vector(0)',
            build_thresholds("green", (1, "red")),
        ),
        shaping.text_mode(common.BigValueTextMode.VALUE_AND_NAME),
        build_fleet_map(),
        build_forecast_chart(),
    ]


def build_savings_panels():
    def format_total(metric, policy):
        return f'sum(increase(glnode_dry_run_{metric}_total{{policy="{policy}"}}[$__range]))'

    requests = "sum(increase(glnode_dry_run_requests_total[$__range]))"
    unserved_rate = "sum by (policy) (rate(glnode_dry_run_unserved_requests_total[30m]))"
    request_rate = "sum(rate(glnode_dry_run_requests_total[30m]))"
    replicas = f"glnode_replicas{{{SERIES}}}"
    replica_ratio = " / ".join(
        f'sum(rate(glnode_dry_run_replica_seconds_total{{policy="{policy}"}}[30m]))'
        for policy in ("glnode", "hpa")
    )
    scope = "Over the whole fleet and the dashboard's time range, from the dry run."
    return [
        build_stat(
            "Replicas now", "The sum of all replica counts.", "sum(glnode_replicas)", build_thresholds("text")
        ),
        build_stat(
            "Replica time saved",
            f"Against the HPA at policy.baseline_utilization. {scope}",
            f"1 - {format_total('replica_seconds', 'glnode')} / {format_total('replica_seconds', 'hpa')}",
            build_thresholds("orange", (0, "green")),
            "percentunit",
        ),
        build_stat(
            "Money saved",
            f"In policy.currency; it needs policy.price. {scope}",
            f"{format_total('cost', 'hpa')} - {format_total('cost', 'glnode')}",
            build_thresholds("orange", (0, "green")),
        ),
        *(
            build_stat(
                f"Unserved with {label}",
                f"The fraction of requests with no ready replica. {scope}",
                f"{format_total('unserved_requests', policy)} / {requests}",
                build_thresholds("text"),
                "percentunit",
            )
            for policy, label in (("glnode", "glnode"), ("hpa", "the HPA"))
        ),
        build_stat(
            "Counts on late data",
            "Series whose source is late, so that an earlier forecast is in use.",
            "sum(glnode_replicas_stale)",
            build_thresholds("green", (1, "orange")),
        ),
        build_chart("Replicas: $series on $node", "The count that the node serves.", {"replicas": replicas})
        .line_interpolation(common.LineInterpolation.STEP_AFTER)
        .override_by_name("replicas", build_override("blue", lineWidth=2, fillOpacity=12)),
        build_chart(
            "Replica time over the HPA's",
            "Over 30 minutes. Below 100%, glnode requests fewer replicas.",
            {"glnode / hpa": replica_ratio},
            "percentunit",
        ),
        build_chart(
            "Requests unserved",
            "The fraction that each policy would have had no ready replica for, over 30 minutes.",
            {"{{policy}}": f"{unserved_rate} / ignoring (policy) group_left {request_rate}"},
            "percentunit",
        ),
    ]


def build_learning_panels():
    return [
        build_chart(
            "Error beside naive on $node",
            "Recent one-step mean absolute error, summed over the node's series.",
            {
                "served": format_error_sum("served", where=NODE),
                "naive": format_error_sum("naive", where=NODE),
            },
            span=12,
        )
        .override_by_name("served", build_override("blue", lineWidth=2))
        .override_by_name("naive", build_override("orange")),
        build_chart(
            "Error over naive's, by node",
            "Below 100%, forecasts beat repeating the last value.",
            {"{{instance}}": " / ".join(format_error_sum(name, "instance") for name in ("served", "naive"))},
            "percentunit",
            span=12,
        ),
        build_chart(
            "Updates a minute",
            "A node backs off when there is nothing to learn.",
            {"{{instance}}": f"60 * {format_rate('glnode_updates_total')}"},
        ),
        build_chart(
            "Model age",
            "The training behind each model, its peers' included.",
            {"{{instance}}": "glnode_model_age"},
        ),
        build_chart(
            "Merges a minute",
            "Peers' models that did well on local data and were merged.",
            {"{{instance}}": f"60 * {format_rate('glnode_merges_total')}"},
        ),
    ]


def build_gossip_panels():
    return [
        build_chart(
            "Model traffic sent",
            "Probes are not counted.",
            {"{{instance}}": format_rate("glnode_sent_bytes_total")},
            "Bps",
        ),
        build_chart(
            "Model messages",
            "Over the whole fleet.",
            {
                "sent": format_rate("glnode_messages_sent_total", ""),
                "received": format_rate("glnode_messages_received_total", ""),
                "discarded": format_rate("glnode_messages_discarded_total", ""),
                "rejected": format_rate("glnode_messages_refused_total", ""),
            },
            "mps",
        ),
        build_chart(
            "PENS cache",
            "Peers' models that are scored and wait for the next merge, which empties the cache.",
            {"{{instance}}": "glnode_cache_entries"},
        ).line_interpolation(common.LineInterpolation.STEP_AFTER),
        build_chart(
            "Round-trip times from $node",
            "Measured by the node's own probes.",
            {"{{peer}}": f"glnode_peer_rtt_seconds{{{NODE}}}"},
            "s",
            span=12,
        ),
        build_chart(
            "Neighbours",
            "Live peers that models are exchanged with.",
            {"{{instance}}": "glnode_neighbours"},
            span=12,
        ),
    ]


def build_variable(name, selector, label):
    return (
        dashboard.QueryVariable(name)
        .datasource(SOURCE)
        .query(f"label_values({selector}, {label})")
        .refresh(model.VariableRefresh.ON_TIME_RANGE_CHANGED)
        .sort(model.VariableSort.NATURAL_ASC)
    )


def render_dashboard():
    board = (
        dashboard.Dashboard("glnode")
        .uid("glnode")
        .time("now-30m", "now")
        .refresh("5s")
        .tooltip(model.DashboardCursorSync.CROSSHAIR)
        .with_variable(build_variable("node", UP, "instance"))
        .with_variable(build_variable("series", f"glnode_observed{{{NODE}}}", "series"))
    )
    panel_id = 0
    for title, panels in {
        "Replicas and savings": build_savings_panels(),
        "Fleet": build_fleet_panels(),
        "Learning": build_learning_panels(),
        "Gossip": build_gossip_panels(),
    }.items():
        board.with_row(dashboard.Row(title).id(panel_id := panel_id + 1))
        for panel in panels:
            board.with_panel(panel.id(panel_id := panel_id + 1))
    return JSONEncoder(indent=1).encode(board.build()) + "\n"


if __name__ == "__main__":
    OUTPUT.write_text(render_dashboard())
