"""What the Helm chart renders. test_kubernetes.py installs it in a real control plane."""

import json
import tomllib
from urllib.parse import urlsplit

import pytest
import yaml

from glnode.daemon.kubernetes.external_metrics import format_label_value
from tests.deploy.cluster import CHART, run_program

NOW_S = 1_767_225_600
WORKLOAD = {"name": "checkout", "namespace": "shop", "capacity": 20, "maxReplicas": 50}
GATEWAY = {"serverAddress": "http://prometheus:9090", "query": 'sum(rate(x{a="b"}[1m]))'}
KEDA = "--api-versions=keda.sh/v1alpha1"


def render_chart(values, *options):
    """Return the objects by kind and name."""
    arguments = ["template", "glnode", CHART, "--namespace=site", "--values=-", *options]
    objects = yaml.safe_load_all(run_program("helm", *arguments, stdin=json.dumps(values)))
    return {(each["kind"], each["metadata"]["name"]): each for each in objects if each}


def parse_config(objects):
    return tomllib.loads(objects["ConfigMap", "glnode"]["data"]["glnode.toml"])


@pytest.mark.parametrize("options", [[], [f"--values={CHART.parents[1]}/examples/helm-values.yaml"]])
def test_lint_passes(options):
    assert "0 chart(s) failed" in run_program("helm", "lint", "--strict", CHART, *options)


@pytest.mark.parametrize(
    ("values", "options", "expected"),
    [
        ({}, [], set()),
        ({"workloads": [WORKLOAD]}, [], {"APIService", "HorizontalPodAutoscaler"}),
        ({"workloads": [WORKLOAD]}, [KEDA], {"ScaledObject"}),
        ({"autoscaling": {"namespaces": {"shop": ["*"]}}}, [], {"APIService"}),
    ],
)
def test_external_metrics_api_is_claimed_only_when_needed_and_free(values, options, expected):
    kinds = {kind for kind, _ in render_chart(values, *options)}
    assert kinds & {"APIService", "HorizontalPodAutoscaler", "ScaledObject"} == expected


@pytest.mark.parametrize(
    ("version", "node_tolerance", "hpa_tolerance"), [("1.34.3", 0.1, None), ("1.35.0", 0, "0")]
)
def test_tolerance_is_compensated_or_turned_off(version, node_tolerance, hpa_tolerance):
    objects = render_chart({"workloads": [WORKLOAD]}, f"--kube-version={version}")
    spec = objects["HorizontalPodAutoscaler", "checkout"]["spec"]
    assert parse_config(objects)["kubernetes"]["tolerance"] == node_tolerance
    assert spec["behavior"]["scaleUp"].get("tolerance") == hpa_tolerance
    assert spec["metrics"][1]["resource"]["name"] == "cpu"


@pytest.mark.parametrize("series", ["cart/GET", "größe <b>", '/a"b: {c}#', "123", "x" * 62 + "/y"])
def test_series_name_stays_text_and_gets_the_nodes_label(series):
    objects = render_chart({"workloads": [WORKLOAD | {"series": series}]})
    metric = objects["HorizontalPodAutoscaler", "checkout"]["spec"]["metrics"][0]["external"]["metric"]
    assert metric["selector"]["matchLabels"] == {"series": format_label_value(series)}
    config = parse_config(objects)
    assert config["kubernetes"]["namespaces"] == {"shop": [series]}
    assert config["policy"]["series"][series]["capacity"] == 20


@pytest.mark.parametrize(
    ("values", "options", "message"),
    [
        ({"workload": []}, [], "'workload' not allowed"),
        ({"workloads": [{"name": "a", "maxReplicas": 3}]}, [], "capacity"),
        ({"secrets": {"clusterKey": "short"}}, [], "clusterKey"),
        ({"workloads": [WORKLOAD, WORKLOAD | {"name": "b", "series": "checkout"}]}, [], "two workloads"),
        ({"workloads": [WORKLOAD | {"minReplicas": 51}]}, [], "exceeds maxReplicas"),
        ({"workloads": [WORKLOAD | {"minReplicas": 0, "gateway": GATEWAY}]}, [], "needs KEDA"),
        ({"workloads": [WORKLOAD | {"minReplicas": 0}]}, [KEDA], "vanishes with the last pod"),
    ],
)
def test_invalid_values_are_rejected(values, options, message):
    with pytest.raises(AssertionError, match=message):
        render_chart(values, *options)


def test_scaled_object_reads_a_real_node_with_the_copied_token(start_node):
    workloads = [
        WORKLOAD | {"series": "cart/a b"},
        WORKLOAD | {"name": "idle", "minReplicas": 0, "gateway": GATEWAY},
    ]
    objects = render_chart({"workloads": workloads}, KEDA)
    idle = objects["ScaledObject", "idle"]["spec"]
    assert (idle["minReplicaCount"], idle["triggers"][1]["metadata"]) == (0, GATEWAY | {"threshold": "20"})
    forecast, reactive = objects["ScaledObject", "checkout"]["spec"]["triggers"]
    assert (reactive["type"], reactive["metadata"]) == ("cpu", {"value": "90"})

    authentication = objects["TriggerAuthentication", forecast["authenticationRef"]["name"]]
    [reference] = authentication["spec"]["secretTargetRef"]
    secret = objects["Secret", reference["name"]]
    assert secret["metadata"]["namespace"] == authentication["metadata"]["namespace"] == "shop"
    assert secret["data"] == {reference["key"]: objects["Secret", "glnode"]["data"]["read-token"]}

    node = start_node(settings={"clock.origin": NOW_S, "clock.speed": 0, "policy.capacity": 20})
    node.observe("cart/a b", [410 * 900] * 200, step_s=900, end_s=NOW_S)
    url = urlsplit(forecast["metadata"]["url"])
    assert url.netloc == "glnode.site.svc:8470"
    # 410 requests a second need 21 replicas, and an HPA at 20 ignores a count below 23.
    assert node.get(f"{url.path}?{url.query}")[forecast["metadata"]["valueLocation"]] == 23
