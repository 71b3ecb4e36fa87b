"""The query client against the real Prometheus and VictoriaMetrics, and against failing mock servers."""

import asyncio
import base64
import contextlib
import json
import ssl
import tomllib

import numpy as np
import pytest
from aiohttp import web

from glnode.common.errors import InputError
from glnode.common.settings import build_settings
from glnode.daemon.sources import prometheus_client
from glnode.daemon.sources.prometheus_client import PrometheusClient, QueryError, RangeError, fetch_panel
from glnode.daemon.sources.promql import PrometheusSettings
from tests.certificates import create_self_signed_certificate
from tests.deploy.dashboard import DEPLOY
from tests.prometheus import (
    Prometheus,
    VictoriaMetrics,
    accumulate_counter,
    needs_prometheus,
    needs_victoria_metrics,
)
from tests.waiting import find_free_port

START_S, STEP_S, SCRAPE_S, STEPS = 1_767_225_600, 900, 5, 8
SECRET = "hunter2-s3cret"
# bcrypt of SECRET, which is how Prometheus stores a password.
SECRET_HASH = "$2b$04$m.qb94v9eR.Ns.Pjot9x/OPSWjgS.kYmsK2HuFkfDpI4Y7Mby.S5S"


def build_counter(per_step):
    scrapes = STEP_S // SCRAPE_S
    return accumulate_counter(np.full(STEPS * scrapes, per_step / scrapes))


def build_samples():
    times_s = START_S + np.arange(0, STEPS * STEP_S + 1, SCRAPE_S)
    steps = (times_s - START_S) / STEP_S
    ones = np.ones_like(steps)
    samples = {
        'haproxy_backend_http_requests_total{proxy="function_figlet"}': build_counter(180),
        'haproxy_backend_http_requests_total{proxy="function_figlet_forwarded"}': build_counter(900),
        'haproxy_backend_http_requests_total{proxy="function_shasum"}': build_counter(0),
        'haproxy_backend_http_requests_total{proxy="main"}': build_counter(360),
        'gateway_function_invocation_started{function_name="figlet.openfaas-fn",pod="a"}': build_counter(180),
        'gateway_function_invocation_started{function_name="figlet.openfaas-fn",pod="b"}': build_counter(360),
        'http_requests_total{job="shop",code="200"}': build_counter(720),
        'http_requests_total{job="shop",code="500"}': build_counter(180),
        'http_requests_total{job="größe <b>",code="200"}': build_counter(180),
        'patchy_total{job="down"}': np.where((steps > 2.5) & (steps < 4.5), np.nan, build_counter(180)),
        'patchy_total{job="blip"}': np.where((steps > 2.3) & (steps < 2.7), np.nan, build_counter(180)),
        'patchy_total{job="new"}': np.where(steps < 5.5, np.nan, build_counter(180)),
        'level{job="a"}': np.ceil(steps) % 4,
        'patchy_total{job="outage"}': np.where((steps > 1.5) & (steps <= 4), np.nan, build_counter(180)),
        'pods_total{job="a",pod="1"}': build_counter(180),
        'pods_total{job="a",pod="2"}': np.where((steps > 1) & (steps < 4.5), np.nan, build_counter(180)),
        'timer_total{job="timer"}': 1000 * np.ceil(steps),
        'lazy_total{job="first",instance="a"}': np.where(steps < 2.5, np.nan, 500),
        'lazy_total{job="last_scrape",instance="a"}': np.where(steps < 3, np.nan, 500),
        'lazy_total{job="code",instance="a",code="200"}': build_counter(180),
        'lazy_total{job="code",instance="a",code="500"}': np.where(steps < 2.5, np.nan, 500),
        'lazy_total{job="restart",instance="a"}': np.select([steps < 1.01, steps > 2.5], [900, 500], np.nan),
        'lazy_total{job="flap",instance="a"}': np.select([steps < 1.01, steps > 2.5], [900, 907], np.nan),
        **{
            f'up{{job="{job}",instance="a"}}': ones
            for job in ("first", "last_scrape", "code", "restart", "flap")
        },
        'lazy_total{job="new_target",instance="a"}': np.where(steps < 2.5, np.nan, 5e6),
        'up{job="new_target",instance="a"}': np.where(steps < 2.5, 0, 1),
        'lazy_total{job="relabel",instance="a",zone="x"}': np.where(steps < 2.5, 5e6, np.nan),
        'lazy_total{job="relabel",instance="a",zone="y"}': np.where(steps < 2.5, np.nan, 5e6),
        'up{job="relabel",instance="a",zone="x"}': np.where(steps < 2.5, 1, np.nan),
        'up{job="relabel",instance="a",zone="y"}': np.where(steps < 2.5, np.nan, 1),
    }
    return times_s, samples


@pytest.fixture(scope="module")
def prometheus(tmp_path_factory):
    with Prometheus(tmp_path_factory.mktemp("prometheus")).load(*build_samples()) as server:
        yield server


@pytest.fixture(scope="module")
def victoria_metrics(tmp_path_factory):
    times_s, samples = build_samples()
    samples['otel_total{service.name="cart"}'] = build_counter(180)
    with VictoriaMetrics(tmp_path_factory.mktemp("victoria")).load(times_s, samples) as server:
        yield server


@pytest.fixture(
    params=[
        pytest.param("prometheus", marks=needs_prometheus),
        pytest.param("victoria_metrics", marks=needs_victoria_metrics),
    ]
)
def server(request):
    return request.getfixturevalue(request.param)


async def read_values(url, **settings):
    defaults = {"label": "job", "scrape_interval": SCRAPE_S} | (
        {} if "counter" in settings else {"query": "up"}
    )
    client = PrometheusClient(build_settings(PrometheusSettings, defaults, settings, {"url": url}))
    page = await client.read_page(START_S, STEPS, STEP_S)
    assert (page.start_s, page.step_s) == (START_S, STEP_S)
    return {
        name: [None if np.isnan(value) else round(value, 6) for value in row]
        for name, row in zip(page.names, page.values.tolist(), strict=True)
    }


@pytest.mark.parametrize(
    ("example", "expected"),
    [
        ("dfaas", {"function_figlet": 180, "function_shasum": 0}),
        ("openfaas", {"figlet.openfaas-fn": 540}),
        ("http", {"shop": 900, "größe <b>": 180}),
    ],
)
async def test_shipped_example_reads_each_functions_own_requests(server, example, expected):
    settings = tomllib.loads((DEPLOY / "examples" / f"{example}.toml").read_text())["prometheus"]
    del settings["url"]
    assert await read_values(server.url, **settings) == {
        name: [count] * STEPS for name, count in expected.items()
    }


async def test_step_scraped_only_in_part_is_a_gap_and_not_a_drop(server):
    assert await read_values(server.url, counter="patchy_total") == {
        "down": [180, 180, None, None, None, 180, 180, 180],
        "blip": [180] * 8,
        "new": [None] * 6 + [180, 180],
        "outage": [180, None, None, None, None, 180, 180, 180],
    }


async def test_burst_between_the_scrapes_around_a_step_boundary_is_counted(server):
    assert await read_values(server.url, counter="timer_total") == {"timer": [1000] * STEPS}


async def test_pod_that_returns_from_a_scrape_outage_adds_no_spike(server):
    values = (await read_values(server.url, counter="pods_total"))["a"]
    assert values == [360, 180, 180, 180, pytest.approx(270, abs=1), 360, 360, 360]


async def test_first_sample_counts_only_where_the_target_was_up_before(server):
    assert await read_values(server.url, counter='lazy_total{job!=""}') == {
        "first": [None, None, 500, 0, 0, 0, 0, 0],
        "last_scrape": [None, None, 500, 0, 0, 0, 0, 0],
        "code": [180, 180, 680, 180, 180, 180, 180, 180],
        "restart": [0, None, 500, 0, 0, 0, 0, 0],
        "flap": [0, None, 7, 0, 0, 0, 0, 0],
        "new_target": [None, None, None, 0, 0, 0, 0, 0],
        "relabel": [0] * STEPS,
    }


@pytest.mark.parametrize(
    ("settings", "expected"),
    [
        ({"label": "job, code"}, {"shop/200": 720, "shop/500": 180}),
        ({"label": ["code", "job"], "name": "edge"}, {"edge/200/shop": 720, "edge/500/shop": 180}),
        ({"label": None, "name": "all"}, {"all": 900}),
    ],
)
async def test_several_labels_or_none_name_the_series(server, settings, expected):
    values = await read_values(server.url, counter='http_requests_total{job="shop"}', **settings)
    assert values == {name: [count] * STEPS for name, count in expected.items()}


async def test_query_without_labels_is_one_named_series(server):
    query = 'sum(rate(http_requests_total{job="shop"}[2m]))'
    assert await read_values(server.url, query=query, label=None, name="shop") == {"shop": [1] * STEPS}


async def test_long_query_is_posted(server):
    selector = f'timer_total{{job=~"timer|{"x" * 500}"}}'
    assert await read_values(server.url, counter=selector) == {"timer": [1000] * STEPS}


def test_fetch_panel_joins_pages_and_trims_leading_gaps(server):
    settings = PrometheusSettings(url=server.url, counter="http_requests_total", label="job")
    panel = fetch_panel(settings, START_S - 86_400.5, START_S + STEPS * STEP_S + 7, 60)
    assert (panel.names, panel.start_s) == (("größe <b>", "shop"), START_S)
    assert panel.values.tolist() == [[12] * 120, [60] * 120]
    with pytest.raises(InputError, match="no recent data for http_requests_total"):
        fetch_panel(settings, START_S - 7200, START_S - 3600, 60)


@needs_victoria_metrics
async def test_victoria_metrics_reads_dotted_labels_and_explains_errors(victoria_metrics):
    url = victoria_metrics.url
    assert await read_values(url, counter="otel_total", label="service.name") == {"cart": [180] * STEPS}
    with pytest.raises(QueryError, match=r"rejected the query: .*unknown func .*summ"):
        await read_values(url, query="summ(level)")


async def test_value_at_a_time_describes_the_step_that_ends_then(server):
    assert await read_values(server.url, query="level") == {"a": [1, 2, 3, 0, 1, 2, 3, 0]}
    assert await read_values(
        server.url, query="sum by (job) (rate(http_requests_total{job='shop'}[$step]))"
    ) == {"shop": [1] * STEPS}


@needs_prometheus
@pytest.mark.parametrize(
    "query", ["level / level", "level ^ -1 * (level + (level == bool 0))", "1 + ln(level > bool 0)"]
)
async def test_nan_and_infinities_are_gaps(prometheus, query):
    assert await read_values(prometheus.url, query=query) == {"a": [1, 1, 1, None] * 2}


@needs_prometheus
@pytest.mark.parametrize(
    ("path", "settings", "message"),
    [
        ("", {"query": "sum(level"}, "rejected the query: .*parse error"),
        ("", {"query": "level[5m]"}, "rejected the query: .*range vector"),
        ("", {"query": "sum(level)"}, "no result has the label 'job'"),
        ("", {"counter": "http_requests_total", "label": "jbo"}, "no result has the label 'jbo'"),
        (
            "",
            {"query": "http_requests_total"},
            r"several results are named 'shop'; wrap the query in sum by \(job\)",
        ),
        ("/graph", {}, "HTTP 404.*the part before /api/v1"),
    ],
)
async def test_mistake_is_named(prometheus, path, settings, message):
    with pytest.raises(QueryError, match=message):
        await read_values(prometheus.url + path, **settings)


@needs_prometheus
async def test_private_ca_and_basic_authentication(tmp_path):
    certificate, key = create_self_signed_certificate(tmp_path)
    web_config = {
        "tls_server_config": {"cert_file": str(certificate), "key_file": str(key)},
        "basic_auth_users": {"edge": SECRET_HASH},
    }
    (tmp_path / "web.yml").write_text(json.dumps(web_config))
    query = 'label_replace(vector(7), "job", "a", "", "")'
    with Prometheus(tmp_path, flags=[f"--web.config.file={tmp_path}/web.yml"]) as server:
        url, trusted = f"https://127.0.0.1:{server.port}", {"query": query, "ca_file": certificate}
        assert await read_values(url, username="edge", password=SECRET, **trusted) == {"a": [7] * STEPS}
        assert await read_values(url.replace("//", f"//edge:{SECRET}@"), **trusted) == {"a": [7] * STEPS}
        with pytest.raises(QueryError, match=r"HTTP 401.*prometheus\.password"):
            await read_values(url, username="edge", password="wrong", **trusted)
        with pytest.raises(QueryError, match=r"certificate is not trusted.*ca_file"):
            await read_values(url, username="edge", password=SECRET)


@contextlib.asynccontextmanager
async def serve_mock(handler, tls=None):
    application = web.Application()
    application.router.add_get("/{path:.*}", handler)
    runner = web.AppRunner(application, handler_cancellation=True)
    await runner.setup()
    port = find_free_port()
    await web.TCPSite(runner, "127.0.0.1", port, ssl_context=tls).start()
    try:
        yield f"http{'s' * bool(tls)}://127.0.0.1:{port}"
    finally:
        await runner.cleanup()


def build_success_response(*results):
    return web.json_response({"status": "success", "data": {"resultType": "matrix", "result": results}})


async def test_bearer_token_is_sent_and_its_file_is_read_each_time(tmp_path):
    seen = []

    async def record_request(request):
        seen.append((request.path, request.query.get("tenant"), request.headers["Authorization"]))
        return build_success_response()

    token = tmp_path / "token"
    async with serve_mock(record_request) as url:
        await read_values(f"{url}/select/0/?tenant=a", bearer_token=SECRET)
        client = PrometheusClient(
            PrometheusSettings(url=url, query="up", label="job", bearer_token_file=token)
        )
        for text in ("first\n", "\ufeffsecond\r\n"):
            token.write_text(text, encoding="utf-8")
            await client.read_page(START_S, 1, STEP_S)
    assert seen == [
        ("/select/0/api/v1/query_range", "a", f"Bearer {SECRET}"),
        ("/api/v1/query_range", None, "Bearer first"),
        ("/api/v1/query_range", None, "Bearer second"),
    ]


@needs_prometheus
@pytest.mark.parametrize("value", [0, 1e-9, 123456.789, 1e20, 3e300])
async def test_any_number_and_a_name_that_looks_like_samples_come_through(prometheus, value):
    name = '"values":[[1,"+Inf"]]'
    query = f'label_replace(vector({value}), "values", {json.dumps(name)}, "", "")'
    assert await read_values(prometheus.url, query=query, label="values") == {name: [round(value, 6)] * STEPS}


async def echo_request(request):
    return web.Response(status=502, text=f"{request.url} {request.headers}")


async def echo_authorization(request):
    body = {"status": "error", "errorType": "unauthorized", "error": request.headers["Authorization"]}
    return web.json_response(body, status=401)


async def send_redirect(request):
    raise web.HTTPFound(f"/login?next={SECRET}")


async def send_login_page(request):
    return web.Response(text="<html>Sign in</html>")


async def withhold_response(request):
    await asyncio.Event().wait()


async def abort_connection(request):
    request.transport.abort()
    return web.Response()


async def send_histogram(request):
    return build_success_response({"metric": {"job": "a"}, "histograms": []})


async def send_shifted_times(request):
    return build_success_response({"metric": {"job": "a"}, "values": [[START_S + STEP_S + 7, "1"]]})


@pytest.mark.parametrize(
    ("handler", "message"),
    [
        (echo_request, "HTTP 502"),
        (echo_authorization, "HTTP 401"),
        (send_redirect, "HTTP 302"),
        (send_login_page, "HTTP 200 with no query result"),
        (withhold_response, "no response within 0.2 s"),
        (abort_connection, "the connection was closed"),
        (send_histogram, "not a matrix of float samples"),
        (send_shifted_times, "changed the requested times"),
    ],
)
async def test_failing_server_is_explained_without_the_secrets(handler, message):
    async with serve_mock(handler) as url:
        with pytest.raises(QueryError, match=message) as caught:
            url = url.replace("//", f"//edge:{SECRET}@") + f"/{SECRET}?key={SECRET}"
            await read_values(url, timeout=0.2 if handler is withhold_response else 60)
    assert SECRET not in str(caught.value)
    assert base64.b64encode(f"edge:{SECRET}".encode()).decode() not in str(caught.value)


async def test_refused_connection_and_wrong_scheme_are_named():
    with pytest.raises(QueryError, match=r"^cannot connect \(Connection refused\)"):
        await read_values(f"http://edge:{SECRET}@127.0.0.1:{find_free_port()}")
    async with serve_mock(send_login_page) as url:
        with pytest.raises(QueryError, match="does it serve https"):
            await read_values(url.replace("http", "https"))


async def test_response_past_the_limit_is_not_read(monkeypatch):
    async def send_large_body(request):
        response = web.StreamResponse()
        await response.prepare(request)
        for _ in range(1000):
            await response.write(b" " * 2**16)

    monkeypatch.setattr(prometheus_client, "MAX_RESPONSE_BYTES", 2**20)
    async with serve_mock(send_large_body) as url:
        with pytest.raises(RangeError, match="over 1 MiB"):
            await read_values(url)


@pytest.mark.parametrize(
    ("change", "message"),
    [
        ({"url": f"edge:{SECRET}@localhost:9090"}, "write it like"),
        ({"url": f"http://edge:{SECRET}/x@localhost"}, "write it like"),
        ({"url": f"http://edge:123/{SECRET}@localhost"}, "write it like"),
        ({"url": None}, "set prometheus.url"),
        ({"counter": "x"}, "one of prometheus.counter and prometheus.query"),
        ({"query": None}, "one of prometheus.counter and prometheus.query"),
        ({"query": None, "counter": "rate(x[5m])"}, "takes a bare selector"),
        ({"label": None}, "set prometheus.label"),
        ({"password": SECRET}, "needs prometheus.username"),
        ({"username": "edge", "bearer_token": SECRET}, "only one of"),
        ({"headers": {"X-Key": f"{SECRET}\r\nHost: a"}}, "X-Key must be one line"),
        ({"headers": {"Authorization": SECRET}, "username": "edge"}, "only one of"),
        ({"key_file": "key.pem"}, "needs prometheus.cert_file"),
        ({"cert_file": __file__}, "not a PEM certificate"),
        ({"ca_file": "missing.pem"}, "ca_file: cannot use missing.pem: No such file"),
        ({"ca_file": __file__}, "holds no PEM certificate"),
    ],
)
def test_wrong_setting_is_named_without_the_secrets(change, message):
    with pytest.raises(InputError, match=message) as caught:
        valid = {"url": "http://localhost:9090", "query": "up", "label": "job"}
        PrometheusClient(build_settings(PrometheusSettings, valid, change))
    assert SECRET not in str(caught.value)


@pytest.mark.parametrize(
    ("step_s", "settings", "message"),
    [
        (
            900,
            {"query": "sum by (job) (increase(x[1m]))"},
            r"counts \[1m\] of each 900s step; write \[\$step\]",
        ),
        (900, {"query": "sum by (job) (increase(x[15m]))"}, None),
        (900, {"query": "sum_over_time(increase(x[1m])[$step:1m])"}, None),
        (900, {"query": "increase(x[1m]) / 60", "rule": "mean"}, None),
        (900, {"query": 'rate(x{path="increase([1m])"}[2m])'}, None),
        (60, {"counter": "x", "scrape_interval": "1m"}, "fewer than two scrapes"),
        (60, {"counter": "x", "scrape_interval": "30s"}, None),
    ],
)
def test_source_that_cannot_cover_a_step_is_rejected(step_s, settings, message):
    source = PrometheusSettings(url="http://localhost:9090", label="job", **settings)
    with pytest.raises(ValueError, match=message) if message else contextlib.nullcontext():
        source.validate_step(step_s)


@pytest.mark.parametrize(
    ("fields", "is_partial"),
    [
        ({"warnings": ["store b is unreachable"]}, True),
        ({"isPartial": True}, True),
        ({"warnings": ["PromQL info: metric might not be a counter", "remote read failed"]}, True),
        ({"warnings": ["PromQL info: metric might not be a counter", "3 more annotations omitted"]}, False),
        (
            {"warnings": ["PromQL warning: bucket label is missing"], "infos": ["x"], "isPartial": False},
            False,
        ),
    ],
)
async def test_partial_response_is_rejected_and_annotations_are_not(fields, is_partial):
    async def send_result(request):
        result = [{"metric": {"job": "a"}, "values": [[START_S + STEP_S, "5"]]}]
        return web.json_response({"status": "success", "data": {"result": result}, **fields})

    async with serve_mock(send_result) as url:
        with pytest.raises(RangeError, match="partial response") if is_partial else contextlib.nullcontext():
            assert (await read_values(url))["a"][0] == 5


@needs_prometheus
async def test_unreachable_remote_read_store_gives_a_partial_response(tmp_path):
    config = {"remote_read": [{"url": f"http://127.0.0.1:{find_free_port()}/read", "read_recent": True}]}
    with Prometheus(tmp_path, json.dumps(config)) as server, pytest.raises(RangeError, match="partial"):
        await read_values(server.url)


async def test_tenant_header_client_certificate_and_quoted_label(tmp_path):
    async def serve_tenant(request):
        if "X-Scope-OrgID" not in request.headers:
            return web.Response(status=401, text="no org id\n")
        assert request.query["query"].startswith('sum by ("service.name") (')
        metric = {"service.name": request.headers["X-Scope-OrgID"]}
        return build_success_response({"metric": metric, "values": [[START_S + STEP_S, "5"]]})

    certificate, key = create_self_signed_certificate(tmp_path)
    tls = ssl.create_default_context(ssl.Purpose.CLIENT_AUTH, cafile=certificate)
    tls.load_cert_chain(certificate, key)
    tls.verify_mode = ssl.CERT_REQUIRED
    settings = {"counter": "x", "label": "service.name", "ca_file": certificate}
    async with serve_mock(serve_tenant, tls) as url:
        with pytest.raises(QueryError, match=r"prometheus\.cert_file"):
            await read_values(url, **settings)
        settings |= {"cert_file": certificate, "key_file": key}
        with pytest.raises(QueryError, match=r"prometheus\.headers = \{ X-Scope-OrgID"):
            await read_values(url, **settings)
        assert list(await read_values(url, headers={"X-Scope-OrgID": 42}, **settings)) == ["42"]


async def test_server_message_is_quoted_without_the_secrets():
    async def reject_query(request):
        message = f"cannot run {request.url} for {request.headers['X-Key']}: out of memory"
        return web.json_response({"status": "error", "errorType": "422", "error": message}, status=422)

    async with serve_mock(reject_query) as url:
        with pytest.raises(QueryError, match="out of memory") as raised:
            await read_values(f"{url}/{SECRET}1?key={SECRET}2", headers={"X-Key": f"{SECRET}3"})
    assert SECRET not in str(raised.value)
