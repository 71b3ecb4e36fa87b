"""A client of Prometheus's range query API. No error raised here contains a secret."""

import asyncio
import base64
import os
import re
import ssl
import time
from collections.abc import AsyncIterator
from typing import Any

import aiohttp
import numpy as np
from pydantic_core import from_json
from yarl import URL

from glnode.common.errors import InputError
from glnode.daemon.sources.promql import PrometheusSettings
from glnode.series.panel import Panel

MAX_RESPONSE_BYTES = 32 * 2**20
MAX_PAGE_STEPS = 10_000  # Prometheus rejects more than 11,000 points a series
PAGE_POINTS = 100_000  # bounds memory, and how long parsing holds the interpreter lock
_FIRST_PAGE_STEPS = 48  # before the number of series is known
_MAX_GET_LENGTH = 6000  # proxies commonly reject request lines over 8 KiB

# Quotes inside a JSON string are escaped, so no label's text can match this.
_SAMPLES = re.compile(rb'"values":\s*(\[[^{}:]*\])')
# These describe the query. Any other warning means that a store did not contribute to the result.
_ANNOTATION = re.compile(r"PromQL (info|warning)|^\d+ more .*omitted")
_STATUS_HINTS = {
    401: "set prometheus.bearer_token, or prometheus.username and prometheus.password",
    403: "check what the credentials may read",
    404: "prometheus.url must be the part before /api/v1",
    429: "the server limits the request rate",
}


class QueryError(InputError):
    """One request failed; a later one may succeed."""


class RangeError(QueryError):
    """The same query may succeed over a shorter range: a limit, a timeout or a partial response."""


class PrometheusClient:
    """Reads the series of one source."""

    def __init__(self, settings: PrometheusSettings) -> None:
        assert settings.url is not None
        self._settings = settings
        self._url = URL(settings.url.get_secret_value())
        self._quote_labels = True
        self._series_count = 0
        self.server = str(self._url.origin())  # the path and query may hold a secret too
        try:
            self._tls = ssl.create_default_context(cafile=settings.ca_file)
        except OSError as error:
            cause = "it holds no PEM certificate" if isinstance(error, ssl.SSLError) else error.strerror
            raise InputError(f"prometheus.ca_file: cannot use {settings.ca_file}: {cause}") from None
        self._load_client_certificate()

    async def read_pages(
        self, start_s: int, end_s: int, step_s: int, newest_first: bool = True, unit_s: int | None = None
    ) -> AsyncIterator[Panel]:
        """Yield pages that cover `start_s` to `end_s`, each as long as the server allows.

        A page is a multiple of `unit_s` long, by default `step_s`.
        """
        unit_s, max_steps = unit_s or step_s, MAX_PAGE_STEPS
        page_steps = PAGE_POINTS // self._series_count if self._series_count else _FIRST_PAGE_STEPS
        while start_s < end_s:
            length_s = min(end_s - start_s, max(min(page_steps, max_steps) * step_s // unit_s, 1) * unit_s)
            page_start_s = end_s - length_s if newest_first else start_s
            try:
                page = await self.read_page(page_start_s, length_s // step_s, step_s)
            except RangeError:
                if length_s <= unit_s:
                    raise
                max_steps = length_s // step_s // 4
                continue
            yield page
            start_s, end_s = (start_s, page_start_s) if newest_first else (start_s + length_s, end_s)
            self._series_count = len(page.names) or self._series_count
            page_steps = PAGE_POINTS // max(self._series_count, 1)

    async def read_page(self, start_s: int, step_count: int, step_s: int) -> Panel:
        """Return `step_count` steps from `start_s` on, with one request."""
        expression = self._settings.build_expression(step_s, self._quote_labels)
        try:
            return await self._query_range(expression, start_s, step_count, step_s)
        except RangeError as error:
            # The servers disagree on how to write a label such as service.name.
            alternative = self._settings.build_expression(step_s, not self._quote_labels)
            if alternative == expression or "pars" not in str(error):
                raise
            try:
                page = await self._query_range(alternative, start_s, step_count, step_s)
            except QueryError:
                raise error from None
            self._quote_labels = alternative == self._settings.build_expression(step_s)
            return page

    async def _query_range(self, expression: str, start_s: int, step_count: int, step_s: int) -> Panel:
        parameters = {
            "query": expression,
            "start": str(start_s + step_s),  # a step's value has the timestamp of its end
            "end": str(start_s + step_count * step_s),
            "step": str(step_s),
        }
        headers = self._build_headers()
        status, body = await self._send_request(parameters, headers)

        def parse_response() -> Panel:
            results = self._parse_results(status, body, expression, headers)
            return self._build_panel(results, start_s, step_count, step_s)

        return await asyncio.to_thread(parse_response)

    async def _send_request(self, parameters: dict[str, str], headers: dict[str, str]) -> tuple[int, bytes]:
        path = self._url.path.rstrip("/") + "/api/v1/query_range"
        url = self._url.with_user(None).with_path(path).with_query(self._url.query)
        method, form = "POST", parameters
        if len(str(url.update_query(parameters))) <= _MAX_GET_LENGTH:
            method, url, form = "GET", url.update_query(parameters), {}
        self._load_client_certificate()
        timeout, body = aiohttp.ClientTimeout(total=self._settings.timeout), bytearray()
        # aiohttp's messages can quote the URL, so none is passed on.
        try:
            async with (
                aiohttp.ClientSession(headers=headers, timeout=timeout) as session,
                session.request(
                    method, url, data=form or None, ssl=self._tls, allow_redirects=False
                ) as response,
            ):
                async for chunk in response.content.iter_any():
                    body += chunk
                    if len(body) > MAX_RESPONSE_BYTES:
                        raise RangeError(
                            f"the response is over {MAX_RESPONSE_BYTES >> 20} MiB; select fewer series"
                        )
                return response.status, bytes(body)
        except TimeoutError:
            raise RangeError(f"no response within {timeout.total:g} s (prometheus.timeout)") from None
        except aiohttp.ClientConnectorCertificateError as error:
            cause = getattr(error.certificate_error, "verify_message", "")
            raise QueryError(f"its certificate is not trusted ({cause}); see prometheus.ca_file") from None
        except aiohttp.ClientSSLError:
            raise QueryError(
                "the TLS handshake failed; does it serve https, or need prometheus.cert_file?"
            ) from None
        except aiohttp.ClientConnectorError as error:
            cause = os.strerror(error.errno) if (error.errno or 0) > 0 else error.strerror  # type: ignore[arg-type]
            raise QueryError(f"cannot connect ({cause}); check prometheus.url") from None
        except aiohttp.ClientError as error:
            # In TLS 1.3 a server rejects a client certificate after the handshake.
            hint = "; does it need a valid prometheus.cert_file?" if url.scheme == "https" else ""
            raise RangeError(f"the connection was closed ({type(error).__name__}){hint}") from None

    def _load_client_certificate(self) -> None:
        if cert_file := self._settings.cert_file:
            try:
                self._tls.load_cert_chain(cert_file, self._settings.key_file, password="")
            except OSError as error:
                is_malformed = isinstance(error, ssl.SSLError)
                cause = "not a PEM certificate and its unencrypted key" if is_malformed else error.strerror
                raise QueryError(f"prometheus.cert_file {cert_file} or its key_file: {cause}") from None

    def _build_headers(self) -> dict[str, str]:
        settings = self._settings
        headers = {name: value.get_secret_value() for name, value in settings.headers.items()}
        if (user := settings.username or self._url.user) is not None:
            credentials = base64.b64encode(f"{user}:{self._get_password()}".encode()).decode()
            return headers | {"Authorization": f"Basic {credentials}"}
        if settings.bearer_token_file:
            try:
                token = settings.bearer_token_file.read_text(encoding="utf-8-sig", errors="replace")
            except OSError as error:
                raise QueryError(f"cannot read {settings.bearer_token_file}: {error.strerror}") from None
        elif settings.bearer_token:
            token = settings.bearer_token.get_secret_value()
        else:
            return headers
        if not re.fullmatch(r"[!-~]+", token.strip()):
            raise QueryError("the bearer token must be one word of ASCII characters")
        return headers | {"Authorization": f"Bearer {token.strip()}"}

    def _get_password(self) -> str:
        password = self._settings.password
        return password.get_secret_value() if password else self._url.password or ""

    def _parse_results(self, status: int, body: bytes, expression: str, headers: dict[str, str]) -> Any:
        def redact_message(message: object) -> str:
            text = str(message)
            for quoted in (expression, expression.replace("\\", "\\\\").replace('"', '\\"')):
                text = text.replace(quoted, "...")
            secrets = [self._get_password(), *self._url.query.values(), *self._url.parts]
            secrets += [word for value in headers.values() for word in value.split()]
            for secret in sorted(secrets, key=len, reverse=True):
                text = text.replace(secret, "***") if len(secret) > 3 else text
            return " ".join(text.split())[:400]

        try:
            response = from_json(_SAMPLES.sub(_flatten_samples, body))
            if response["status"] == "success":
                warnings = [text for text in response.get("warnings") or () if not _ANNOTATION.search(text)]
                if warnings or response.get("isPartial"):
                    cause = redact_message(warnings[0]) if warnings else "isPartial"
                    raise RangeError(f"a partial response ({cause}) was not stored, and will be read again")
                return response["data"]["result"] or []
            message = response["error"]
        except (ValueError, KeyError, TypeError):
            message = None  # not quoted, because a proxy's error page may echo the request
        depends_on_range = status in (400, 408, 413, 422) or status >= 500
        if message and depends_on_range:
            raise RangeError(f"it rejected the query: {redact_message(message)}")
        if b"no org id" in body:
            hint = 'set the tenant: prometheus.headers = { X-Scope-OrgID = "TENANT" }'
        elif status >= 500:
            hint = "the server or a proxy failed"
        else:
            hint = _STATUS_HINTS.get(status, "is prometheus.url a Prometheus API?")
        error_type = RangeError if depends_on_range else QueryError
        raise error_type(f"it responded HTTP {status} with no query result; {hint}")

    def _build_panel(self, results: Any, start_s: int, step_count: int, step_s: int) -> Panel:
        labels, prefix = self._settings.labels, [self._settings.name] if self._settings.name else []
        rows: dict[str, np.ndarray] = {}
        try:
            for label in labels:
                if results and not any(result["metric"].get(label) for result in results):
                    raise QueryError(f"no result has the label {label!r}; check prometheus.label")
            for result in results:
                parts = [result["metric"].get(label, "") for label in labels]
                if labels and not any(parts):
                    continue
                name = "/".join(prefix + parts)
                ends_s, values = np.array(result["values"], np.float64).reshape(-1, 2).T
                columns = (ends_s - start_s) / step_s - 1
                if (columns % 1).any():
                    raise QueryError("it changed the requested times; turn off the server's step alignment")
                is_valid = np.isfinite(values) & (columns >= 0) & (columns < step_count)
                indexes = columns[is_valid].astype(np.intp)
                row = rows.setdefault(name, np.full(step_count, np.nan))
                if not np.isnan(row[indexes]).all():
                    aggregation = f"sum by ({', '.join(labels)})" if labels else "sum()"
                    raise QueryError(f"several results are named {name!r}; wrap the query in {aggregation}")
                row[indexes] = values[is_valid]
        except (ValueError, KeyError, TypeError, AttributeError, OverflowError):
            raise QueryError("its response is not a matrix of float samples") from None
        rows = {name: row for name, row in rows.items() if not np.isnan(row).all()}
        return Panel(tuple(rows), start_s, step_s, np.array(list(rows.values())).reshape(-1, step_count))


def fetch_panel(settings: PrometheusSettings, start_s: float, end_s: float, step_s: int) -> Panel:
    """Return the complete steps from `start_s` to `end_s`, less leading steps with no data.

    Values follow `settings.series_rule`. Raises InputError if any part fails or nothing has data.
    """
    first_s, last_s = -int(-start_s // step_s) * step_s, int(end_s // step_s) * step_s
    try:
        settings.validate_step(step_s)
    except ValueError as error:
        raise InputError(str(error)) from None
    client = PrometheusClient(settings)

    async def collect_pages() -> list[Panel]:
        return [page async for page in client.read_pages(first_s, last_s, step_s) if page.names]

    try:
        pages = asyncio.run(collect_pages())
    except QueryError as error:
        raise InputError(f"{client.server}: {error}") from None
    if not pages:
        raise InputError(f"{client.server}: {describe_missing_data(settings)}")
    rows = {name: row for row, name in enumerate(sorted({name for page in pages for name in page.names}))}
    values = np.full((len(rows), (last_s - first_s) // step_s), np.nan)
    for page in pages:
        column = (page.start_s - first_s) // step_s
        values[[rows[name] for name in page.names], column : column + page.steps] = page.values
    first_column = int(np.isfinite(values).any(axis=0).argmax())
    return Panel(tuple(rows), first_s + first_column * step_s, step_s, values[:, first_column:])


def fetch_recent_names(settings: PrometheusSettings, step_s: int) -> tuple[str, ...]:
    """Return the series with data in the last few closed steps. Raises InputError if there is none."""
    end_s = time.time() - settings.delay
    return fetch_panel(settings, end_s - 5 * step_s, end_s, step_s).names


def describe_missing_data(settings: PrometheusSettings) -> str:
    return (
        f"no recent data for {settings.counter or settings.query}. Check that it exists, that a step holds "
        "two scrapes or more, and that prometheus.scrape_interval is right."
    )


def _flatten_samples(samples: re.Match[bytes]) -> bytes:
    """Rewrite `[[1, "2"], [3, "+Inf"]]` as `[1, 2, 3, Infinity]`, which parses four times as fast."""
    return b'"values":[%s]' % samples[1].translate(None, b'[]"+').replace(b"Inf", b"Infinity")
