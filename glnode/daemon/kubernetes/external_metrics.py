"""Serve replica counts as external.metrics.k8s.io to the API aggregator, which has authorized the caller."""

import asyncio
import logging
import re
import ssl
from typing import Any

from starlette.requests import Request
from starlette.responses import JSONResponse
from starlette.types import Receive, Scope, Send

from glnode.common.errors import InputError
from glnode.daemon.api.limits import mark_authorized
from glnode.daemon.api.server import HttpServer, bind_port, compute_connection_limit
from glnode.daemon.api.settings import create_server_context
from glnode.daemon.kubernetes.aggregator import AggregatorIdentity, fetch_aggregator_identity
from glnode.daemon.kubernetes.settings import KubernetesSettings
from glnode.daemon.kubernetes.tolerance import compensate_tolerance
from glnode.daemon.points import format_timestamp
from glnode.daemon.replica_service import ReplicaService
from glnode.daemon.series_store import SeriesStore
from glnode.daemon.views import UnavailableError

log = logging.getLogger(__name__)

GROUP_VERSION = "external.metrics.k8s.io/v1beta1"
METRIC = "glnode_replicas"
REFRESH_INTERVAL_S, RETRY_INTERVAL_S = 60, 5

_METRIC_PATH = re.compile(rf"/apis/{re.escape(GROUP_VERSION)}/namespaces/([^/]+)/{METRIC}")
_SELECTOR = re.compile(r"series==?([\w.-]+)")
_STATUS_REASONS = {
    400: "BadRequest",
    401: "Unauthorized",
    404: "NotFound",
    405: "MethodNotAllowed",
    409: "Conflict",
    503: "ServiceUnavailable",
}
_RESOURCE = {
    "name": METRIC,
    "singularName": "",
    "namespaced": True,
    "kind": "ExternalMetricValueList",
    "verbs": ["get"],
}


def format_label_value(series: str) -> str:
    """Return `series` as a Kubernetes label value. The Helm chart applies the same rule."""
    return re.sub(r"[^A-Za-z0-9_.-]", "_", series)[:63].strip("_.-")


class ExternalMetricsApp:
    """An ASGI app. Every failure is an error status, on which an HPA does not scale down."""

    def __init__(self, settings: KubernetesSettings, store: SeriesStore, replicas: ReplicaService) -> None:
        self._settings, self._store, self._replicas = settings, store, replicas
        self.aggregator: AggregatorIdentity | None = None

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        certificate = scope["state"]["connection"].transport.get_extra_info("peercert")
        if self.aggregator and self.aggregator.matches_certificate(certificate):
            mark_authorized(scope)
            response = await self._handle_request(Request(scope))
        else:
            # A client that connected before the authority was known must present its certificate anew.
            response = _build_error(401, "only the API aggregator's client certificate is accepted")
            response.headers["Connection"] = "close"
        await response(scope, receive, send)

    async def _handle_request(self, request: Request) -> JSONResponse:
        path = request.scope["path"].rstrip("/")
        if request.method != "GET":
            return _build_error(405, "this API is read-only")
        if path == f"/apis/{GROUP_VERSION}":
            resources = {"groupVersion": GROUP_VERSION, "resources": [_RESOURCE]}
            return JSONResponse({"kind": "APIResourceList", "apiVersion": "v1", **resources})
        if match := _METRIC_PATH.fullmatch(path):
            return await self._get_metric(match[1], request.query_params.get("labelSelector", ""))
        return _build_error(404, f"the only resource is {METRIC}")

    async def _get_metric(self, namespace: str, selector: str) -> JSONResponse:
        # An HPA adds up all items, so a response never has more than one.
        if not (match := _SELECTOR.fullmatch(selector)):
            return _build_error(400, "select one series with labelSelector=series=NAME")
        label = match[1]
        # An exact name needs no scan of all series.
        is_exact = label in self._store.names and self._settings.is_visible(namespace, label)
        names = [
            name
            for name in ([label] if is_exact else list(self._store.names))
            if format_label_value(name) == label and self._settings.is_visible(namespace, name)
        ]
        if not names:
            cause = f"namespace {namespace} has no series {label}; see kubernetes.namespaces and the source"
            return _build_error(404, cause)
        if len(names) > 1:
            return _build_error(409, f"the series {names[0]!r} and {names[1]!r} both have the label {label}")
        try:
            count = await self._replicas.get_count(names[0])
        except (UnavailableError, InputError) as error:
            return _build_error(503, f"no replica count for {names[0]!r}: {error}")
        item = {
            "metricName": METRIC,
            "metricLabels": {"series": label},
            "timestamp": format_timestamp(self._store.clock.now()),
            "value": str(compensate_tolerance(count.replicas, self._settings.tolerance)),
        }
        return JSONResponse(
            {"kind": "ExternalMetricValueList", "apiVersion": GROUP_VERSION, "metadata": {}, "items": [item]}
        )


def _build_error(code: int, message: str) -> JSONResponse:
    status: dict[str, Any] = {"kind": "Status", "apiVersion": "v1", "metadata": {}, "status": "Failure"}
    return JSONResponse(status | {"message": message, "reason": _STATUS_REASONS[code], "code": code}, code)


def _create_tls_context(
    settings: KubernetesSettings, aggregator: AggregatorIdentity | None
) -> ssl.SSLContext:
    assert settings.tls_cert is not None
    context = create_server_context(settings.tls_cert, settings.tls_key, "kubernetes")
    if aggregator:
        context.load_verify_locations(cadata=aggregator.ca_pem)
        context.verify_mode = ssl.CERT_OPTIONAL  # a client without a certificate gets a 401
    return context


async def serve_external_metrics(
    settings: KubernetesSettings, store: SeriesStore, replicas: ReplicaService
) -> None:
    """Run until cancelled, and follow rotations of the aggregator's authority and of the certificate."""
    assert settings.port is not None
    app = ExternalMetricsApp(settings, store, replicas)
    server = HttpServer(app, _create_tls_context(settings, None), compute_connection_limit() // 8)
    listener = bind_port(settings.host, settings.port, GROUP_VERSION, "kubernetes.host", "kubernetes.port")
    async with server.serve(listener):
        log.info("Serving %s on port %d", GROUP_VERSION, settings.port)
        while True:
            try:
                aggregator = await fetch_aggregator_identity(settings.service_account_dir)
                server.tls, app.aggregator = _create_tls_context(settings, aggregator), aggregator
            except (InputError, ssl.SSLError) as error:
                store.problems.report("kubernetes", str(error))
                await asyncio.sleep(RETRY_INTERVAL_S)
            else:
                store.problems.clear("kubernetes")
                await asyncio.sleep(REFRESH_INTERVAL_S)
