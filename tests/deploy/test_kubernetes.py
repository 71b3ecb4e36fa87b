"""The chart, a node and the HPA model, against the real API server and HPA controller."""

import itertools
import json
import time
from urllib.parse import urlsplit

import numpy as np
import pytest
import requests

from glnode.daemon.api.settings import create_server_context
from glnode.scaling.reactive import HpaRule
from glnode.scaling.ticks import Bounds
from tests.deploy.cluster import CHART, STABILIZATION_S, Cluster
from tests.deploy.test_helm import KEDA, WORKLOAD, render_chart
from tests.json_server import serve_json
from tests.prometheus import Prometheus, accumulate_counter, needs_prometheus
from tests.waiting import wait_until

pytestmark = [pytest.mark.slow, pytest.mark.timeout(600)]

CUSTOM_METRICS = "custom.metrics.k8s.io/v1beta2"
CAPACITY = 20
START_S, HOUR_S = 1_767_225_600, 3600


def build_object(api_version, kind, name, namespace=None, labels=None, **fields):
    metadata = {"name": name, "namespace": namespace, "labels": labels}
    return {"apiVersion": api_version, "kind": kind, "metadata": metadata, **fields}


def build_deployment(name):
    labels = {"app": name}
    template = {"metadata": {"labels": labels}, "spec": {"containers": [{"name": "app", "image": "none"}]}}
    spec = {"selector": {"matchLabels": labels}, "template": template}
    return build_object("apps/v1", "Deployment", name, "shop", spec=spec)


def build_reactive_metric(name):
    source = {
        "describedObject": {"apiVersion": "v1", "kind": "Service", "name": name},
        "metric": {"name": "requests"},
        "target": {"type": "AverageValue", "averageValue": str(CAPACITY)},
    }
    return {"type": "Object", "object": source}


@pytest.fixture(scope="module")
def cluster(tmp_path_factory):
    """`cluster.loads[name]()` gives the mock custom metric of a Service, or None for a failure."""

    def serve_custom_metric(request):
        path = urlsplit(request.path).path
        if path == f"/apis/{CUSTOM_METRICS}":
            resource = {
                "name": "services/requests",
                "namespaced": True,
                "kind": "MetricValueList",
                "verbs": ["get"],
            }
            return 200, {"kind": "APIResourceList", "groupVersion": CUSTOM_METRICS, "resources": [resource]}
        if not path.endswith("/requests"):
            return 404, {}
        if (load := cluster.loads[path.split("/")[-2]]()) is None:
            return 503, {}
        item = {"metric": {"name": "requests"}, "timestamp": "2026-01-01T00:00:00Z", "value": str(load)}
        return 200, {"kind": "MetricValueList", "apiVersion": CUSTOM_METRICS, "items": [item]}

    with Cluster(tmp_path_factory.mktemp("cluster")) as cluster:
        cluster.start().loads = {}
        tls = create_server_context(cluster.certificate, cluster.key, "")
        service = {
            "name": "custom",
            "namespace": "shop",
            "port": cluster.enter_context(serve_json(serve_custom_metric, tls)),
        }
        group, version = CUSTOM_METRICS.split("/")
        registration = {"group": group, "version": version, "service": service, "insecureSkipTLSVerify": True}
        registration |= {"groupPriorityMinimum": 100, "versionPriority": 100}
        cluster.apply_objects(
            build_object("v1", "Namespace", "shop"),
            build_object("v1", "Namespace", "site", labels={"pod-security.kubernetes.io/warn": "restricted"}),
            build_object(
                "v1", "Service", "custom", "shop", spec={"type": "ExternalName", "externalName": "localhost"}
            ),
            build_object("apiregistration.k8s.io/v1", "APIService", f"{version}.{group}", spec=registration),
        )
        wait_until(lambda: cluster.send_request(f"/apis/{CUSTOM_METRICS}").ok)
        yield cluster


def get_scale(cluster, name):
    """Return the requested and the existing number of replicas."""
    scale = cluster.get_object(f"/apis/apps/v1/namespaces/shop/deployments/{name}/scale")
    return scale["spec"]["replicas"], scale["status"]["replicas"]


@pytest.mark.parametrize("options", [["--kube-version=1.34.3"], ["--kube-version=1.35.0"], [KEDA]])
def test_api_server_accepts_every_built_in_object_under_strict_validation(cluster, options):
    values = {
        "workloads": [WORKLOAD],
        "peers": {"service": {"enabled": True, "type": "NodePort", "nodePort": 30471}},
        "networkPolicy": {"enabled": True},
        "serviceMonitor": {"enabled": True, "labels": {"release": "prometheus"}},
        "persistence": {"storageClass": "fast"},
        "image": {"pullSecrets": [{"name": "registry"}]},
        "nodeSelector": {"zone": "a"},
        "env": [{"name": "GLNODE_LOG_LEVEL", "value": "debug"}],
    }
    custom_kinds = ("ServiceMonitor", "ScaledObject", "TriggerAuthentication")
    objects = [each for (kind, _), each in render_chart(values, *options).items() if kind not in custom_kinds]
    # A warning would be a deprecated field, or a breach of the restricted Pod Security Standard.
    output = cluster.apply_objects(*objects, options=["--dry-run=server", "--warnings-as-errors"])
    assert output.count("serverside-applied") == len(objects) >= 9


def test_hpa_model_gives_the_replica_counts_of_the_real_controller(cluster):
    # A limited rise, a change within the tolerance, one beyond it, a dip, a fall, the bounds.
    script = [[20], [400], [436], [444], [430], [100, 460], [410], [108], [1500], [0]]
    rule = HpaRule(utilization=1, stabilization_s=STABILIZATION_S, sync_period_s=1)
    bounds, state = Bounds(np.array([1], "f4"), np.array([30], "f4")), rule.create_state(np.array([1]), 1)
    queue, served, is_settled = [], [], False

    def serve_load():
        # The controller reads the scale before the metric. A sync that fails changes nothing, so one
        # fails after each that is served, until the Deployment's status has caught up.
        nonlocal is_settled
        requested, existing = get_scale(cluster, "scripted")
        if not (is_settled and queue):
            is_settled = requested == existing
            return None
        is_settled, load = False, queue.pop(0) if len(queue) > 1 else queue[0]
        served.append((load, requested, time.monotonic()))
        return load

    cluster.loads["scripted"] = serve_load
    target = {"apiVersion": "apps/v1", "kind": "Deployment", "name": "scripted"}
    spec = {"scaleTargetRef": target, "maxReplicas": 30, "metrics": [build_reactive_metric("scripted")]}
    hpa = build_object("autoscaling/v2", "HorizontalPodAutoscaler", "scripted", "shop", spec=spec)
    cluster.apply_objects(build_deployment("scripted"), hpa)
    predicted = [1]
    for loads in script:
        ticks = np.array(loads + loads[-1:] * 10)[:, None] / CAPACITY
        replicas, state = rule.simulate(ticks, bounds, 1, state)
        predicted += replicas[:, 0].astype(int).tolist()
        queue[:] = loads
        expected = [(loads[-1], predicted[-1])] * 2
        wait_until(lambda expected=expected: [each[:2] for each in served[-2:]] == expected)
    cluster.run_client("kubectl", "delete", "hpa", "scripted", "-n", "shop")

    observed = [count for count, _ in itertools.groupby(requested for _, requested, _ in served)]
    assert observed == [count for count, _ in itertools.groupby(predicted)]
    assert observed == [1, 4, 8, 16, 20, 23, 21, 6, 12, 24, 30, 1]
    last_peak_s = max(time_s for load, _, time_s in served if load == 1500)
    assert served[-2][2] - last_peak_s >= STABILIZATION_S


def test_behavior_for_kubernetes_1_35_adds_a_replica_within_the_default_tolerance(cluster):
    objects = render_chart({"workloads": [WORKLOAD | {"name": "exact"}]}, "--kube-version=1.35.0")
    hpa = objects["HorizontalPodAutoscaler", "exact"]
    hpa["spec"]["metrics"] = [build_reactive_metric("exact")]
    cluster.loads["exact"] = lambda: 20 * CAPACITY
    cluster.apply_objects(build_deployment("exact"), hpa)
    wait_until(lambda: get_scale(cluster, "exact") == (20, 20))
    cluster.loads["exact"] = lambda: 21 * CAPACITY
    wait_until(lambda: get_scale(cluster, "exact") == (21, 21))
    cluster.run_client("kubectl", "delete", "hpa", "exact", "-n", "shop")


@needs_prometheus
def test_hpa_scales_before_a_periodic_peak_and_stays_safe_without_the_node(cluster, tmp_path):
    # Eight days of 10 requests a second, with 110 from minute 30 to minute 40 of each hour.
    times_s = START_S + np.arange(0, 8 * 24 * HOUR_S + 1, 30)
    rates = np.where(times_s[:-1] % HOUR_S // 600 == 3, 110, 10)
    prometheus = Prometheus(tmp_path).load(
        times_s, {'requests_total{job="checkout"}': accumulate_counter(30 * rates)}
    )
    cluster.enter_context(prometheus)
    source = {"url": prometheus.url, "counter": "requests_total", "label": "job", "scrape_interval": "30s"}
    values = {
        "config": {"prometheus": source | {"backfill": "9d"}},
        "workloads": [WORKLOAD | {"startup": "2m", "metrics": [build_reactive_metric("checkout")]}],
        "autoscaling": {"scaleDownStabilizationSeconds": 0},
    }
    present_load, sync_count = 10, 0

    def serve_load():
        nonlocal sync_count
        sync_count += 1
        return present_load

    def install_chart():
        arguments = ["upgrade", "--install", "glnode", CHART, "--namespace=site", "--values=-"]
        cluster.run_client("helm", *arguments, stdin=json.dumps(values))
        return [
            cluster.get_object(f"/api/v1/namespaces/site/secrets/{name}")["data"]
            for name in ("glnode", "glnode-tls")
        ]

    def start_node_at(minute):
        """The data clock is stopped at `minute` of the last hour, and the node reads nothing after it."""
        origin_s = int(times_s[-1]) - HOUR_S + 60 * minute + 15
        return cluster.start_pod("site", "glnode", GLNODE_CLOCK_ORIGIN=str(origin_s), GLNODE_CLOCK_SPEED="0")

    def count_replicas():
        return get_scale(cluster, "checkout")[0]

    def wait_for_syncs():
        expected = sync_count + 6
        wait_until(lambda: sync_count >= expected)

    cluster.loads["checkout"] = serve_load
    cluster.apply_objects(build_deployment("checkout"))
    assert install_chart() == install_chart()  # an upgrade keeps the generated key, tokens and certificate
    endpoints = {"addressType": "IPv4", "endpoints": [{"addresses": ["10.0.0.250"]}]}
    endpoints["ports"] = [{"name": "aggregator", "port": 8472}]
    labels = {"kubernetes.io/service-name": "glnode"}
    cluster.apply_objects(
        build_object("discovery.k8s.io/v1", "EndpointSlice", "glnode", "site", labels, **endpoints)
    )

    node, token = start_node_at(15)
    wait_until(lambda: "Caught up" in (cluster.directory / "glnode.log").read_text())
    metric = (
        "/apis/external.metrics.k8s.io/v1beta1/namespaces/shop/glnode_replicas?labelSelector=series=checkout"
    )
    assert wait_until(lambda: cluster.send_request(metric).json().get("items"))[0]["value"] == "1"
    assert cluster.send_request(metric.replace("shop", "site")).status_code == 404
    assert cluster.send_request(metric, headers={"Authorization": None}).status_code == 403
    with pytest.warns(match="Unverified HTTPS"):
        assert requests.get(f"https://127.0.0.1:8472{metric}", verify=False, timeout=60).status_code == 401
    assert requests.get("http://127.0.0.1:8470/v1/replicas", timeout=60).status_code == 401
    wait_for_syncs()
    assert count_replicas() == 1
    node.terminate()
    assert node.wait() == 0

    node, _ = start_node_at(28)
    wait_until(lambda: count_replicas() >= 6)
    history = requests.get("http://127.0.0.1:8470/v1/history/checkout?steps=20", auth=("", token), timeout=60)
    assert {point["value"] for point in history.json()["points"]} == {600}  # the peak has not begun
    peak_replicas = count_replicas()
    assert peak_replicas <= 8

    node.kill()
    node.wait()
    wait_for_syncs()
    assert count_replicas() == peak_replicas  # though the reactive metric asks for 1
    present_load = 15 * CAPACITY
    wait_until(lambda: count_replicas() == 15)
    present_load = 10
    wait_for_syncs()
    assert count_replicas() == 15

    start_node_at(55)
    wait_until(lambda: count_replicas() == 1)
