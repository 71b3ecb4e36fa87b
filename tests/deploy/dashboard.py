"""The Grafana dashboard's queries, ready to run against a Prometheus."""

import json
from pathlib import Path

DEPLOY = Path(__file__).parents[2] / "deploy"
DASHBOARD = DEPLOY / "grafana" / "dashboards" / "glnode.json"
VARIABLES = {'="$node"': '=~".+"', '="$series"': '=~".+"', "$__rate_interval": "1m", "$__range": "5m"}


def list_dashboard_queries():
    """Return (panel title, PromQL) for every query, with each variable set to match anything."""
    queries = []
    for panel in json.loads(DASHBOARD.read_text())["panels"]:
        for target in panel.get("targets", ()):
            expression = target["expr"]
            for variable, value in VARIABLES.items():
                expression = expression.replace(variable, value)
            queries.append((panel["title"], expression))
    return queries
