"""The external metrics API of a real node, with a mock API server and the test as the aggregator."""

import json

import numpy as np
import pytest
import requests

from glnode.daemon.api.settings import create_server_context
from glnode.daemon.kubernetes.tolerance import compensate_tolerance
from glnode.scaling.reactive import HpaRule
from glnode.scaling.ticks import Bounds
from tests.certificates import create_self_signed_certificate
from tests.json_server import serve_json
from tests.waiting import find_free_port, wait_until

NOW_S = 1_767_225_600
ROOT = "/apis/external.metrics.k8s.io/v1beta1"


@pytest.fixture(scope="module")
def send_request(start_module_node, tmp_path_factory):
    """A function that sends a GET with the client certificate of a given name."""
    directory = tmp_path_factory.mktemp("kubernetes")
    server_certificate, server_key = create_self_signed_certificate(directory)
    clients = {
        name: create_self_signed_certificate(directory / name, name) for name in ("aggregator", "other")
    }
    clients["impostor"] = create_self_signed_certificate(directory / "impostor", "aggregator")
    (directory / "ca.crt").write_text(server_certificate.read_text())
    (directory / "token").write_text("unbound")

    def serve_config_map(request):
        authority = "".join(clients[name][0].read_text() for name in ("aggregator", "other"))
        data = {"requestheader-client-ca-file": authority, "requestheader-allowed-names": '["aggregator"]'}
        return (200, {"data": data}) if request.headers["Authorization"] == "Bearer bound" else (403, {})

    def send(path, client="aggregator", **options):
        url = f"https://127.0.0.1:{port}{ROOT}{path}"
        return requests.get(url, cert=clients.get(client), verify=server_certificate, timeout=60, **options)

    port = find_free_port()
    settings = {
        "kubernetes.host": "127.0.0.1",
        "kubernetes.port": port,
        "kubernetes.tls_cert": server_certificate,
        "kubernetes.tls_key": server_key,
        "kubernetes.service_account_dir": directory,
        "kubernetes.namespaces.shop": ["shop*"],
        "kubernetes.namespaces.bank": ["ledger"],
        "policy.capacity": 10,
        "clock.origin": NOW_S,
        "clock.speed": 0,
    }
    with serve_json(serve_config_map, create_server_context(server_certificate, server_key, "")) as api_port:
        environment = {"KUBERNETES_SERVICE_HOST": "127.0.0.1", "KUBERNETES_SERVICE_PORT": str(api_port)}
        node = start_module_node(settings=settings, environment=environment)
        for name, rate in {"shop/cart": 25, "shop-big": 205, "shop/a": 5, "shop a": 5, "ledger": 5}.items():
            node.observe(name, [rate * 900] * 200, step_s=900, end_s=NOW_S)
        node.observe("shop-old", [900] * 200, step_s=900, end_s=NOW_S - 30 * 86_400)
        wait_until(lambda: "authentication-reader" in json.dumps(node.get("/v1/state")["errors"]))
        assert send("").status_code == 401  # until the node knows the aggregator
        (directory / "token").write_text("bound")
        wait_until(lambda: not node.get("/v1/state")["errors"])
        yield send


def test_discovery_lists_the_metric(send_request):
    assert [resource["name"] for resource in send_request("").json()["resources"]] == ["glnode_replicas"]


@pytest.mark.parametrize(
    ("namespace", "selector", "status", "value"),
    [
        ("shop", "series=shop_cart", 200, "3"),
        ("shop", "series=shop-big", 200, "23"),  # an HPA at 20 would ignore 21 and 22
        ("bank", "series=ledger", 200, "1"),
        ("shop", "series=ledger", 404, None),
        ("other", "series=ledger", 404, None),
        ("shop", "series=shop-none", 404, None),
        ("shop", "series=shop_a", 409, None),
        ("shop", "series=shop-old", 503, None),
        ("shop", "", 400, None),
        ("shop", "series!=shop-big", 400, None),
    ],
)
def test_namespace_reads_only_its_series(send_request, namespace, selector, status, value):
    response = send_request(f"/namespaces/{namespace}/glnode_replicas", params={"labelSelector": selector})
    assert response.status_code == status, response.text
    if value:
        assert [item["value"] for item in response.json()["items"]] == [value]
    else:
        assert (response.json()["kind"], response.json()["code"]) == ("Status", status)


def test_only_the_aggregators_certificate_is_accepted(send_request):
    path = "/namespaces/bank/glnode_replicas?labelSelector=series=ledger"
    for client in (None, "other"):
        assert send_request(path, client, headers={"X-Remote-User": "admin"}).status_code == 401
    with pytest.raises(requests.ConnectionError):
        send_request(path, "impostor")


@pytest.mark.parametrize("tolerance", [0, 0.05, 0.1, 0.25])
def test_compensated_count_is_the_smallest_that_the_hpa_cannot_ignore(tolerance):
    rule = HpaRule(utilization=1, tolerance=tolerance, stabilization_s=1, sync_period_s=1)
    required = np.arange(2, 300)
    bounds = Bounds(np.ones(len(required), "f4"), np.full(len(required), 1000, "f4"))

    def scale_from_one_short(counts):
        return rule.simulate(counts[None], bounds, 1, rule.create_state(required - 1, 1))[0][0]

    counts = np.array([compensate_tolerance(int(count), tolerance) for count in required])
    assert (scale_from_one_short(counts) >= required).all()
    assert (scale_from_one_short(counts - 1) < required).all()
    assert [compensate_tolerance(count, tolerance) for count in (0, 1)] == [0, 1]
