"""The settings of a Prometheus source, and the PromQL that they stand for."""

import json
import re
from collections.abc import Sequence
from pathlib import Path
from typing import Annotated, Any, Self

from pydantic import Discriminator, Field, SecretStr, Tag, field_validator, model_validator
from yarl import URL

from glnode.common.settings import (
    ARRAY_TAG,
    TABLE_TAG,
    Seconds,
    Section,
    get_table_tag,
    parse_duration,
    parse_value,
)
from glnode.series.settings import Rule

_STRING = r"""(?:"(?:\\.|[^"\\])*"|'(?:\\.|[^'\\])*'|`[^`]*`)"""
_MATCHER = re.compile(rf"(\w+)\s*(?:=~|!~|!=|=)\s*{_STRING}|{_STRING}")
_MIN_INTERVAL_S = 60
_MAX_ABSENCE_S = 3600  # a counter that returns within this time continues from its last value


class PrometheusSettings(Section):
    """Read history and live values from Prometheus, or from any server with its query API.

    For several sources, repeat the section as `[[prometheus]]`.
    """

    url: SecretStr | None = None
    """The server, such as http://localhost:9090. The source is off while this is unset."""
    counter: str | None = None
    """A counter's selector, such as http_requests_total{job="shop"}. A step's value is its increase."""
    query: str | None = None
    """Any PromQL, in place of `counter`. $step is the step; the value at a step's end describes that step."""
    label: str | None = None
    """The label whose value names each series. Separate several with commas; `/` joins their values."""
    name: str | None = Field(None, min_length=1)
    """Without `label`, the name of the one series. With `label`, a prefix: `name/value`."""
    rule: Rule | None = None
    """`sum` if a value counts its step, `mean` for a rate or a level. Unset, `sum` only with increase()."""
    backfill: Seconds = 28 * 86_400
    """How far back to read at first and after an outage. Four weeks let the model see its weekly pattern."""
    scrape_interval: Seconds = Field(60, gt=0)
    """How often Prometheus scrapes `counter`. A step whose start or end was not scraped is a gap."""
    delay: Seconds = 10
    """The wait after a step ends, for its last scrape to be stored. Raising it delays every forecast."""
    timeout: Seconds = Field(60, gt=0)
    """The timeout of one request."""
    bearer_token: SecretStr | None = None
    """A token for the Authorization header."""
    bearer_token_file: Path | None = None
    """A file that holds the token. It is read for each request, so the token can be rotated."""
    username: str | None = None
    """The user for basic authentication."""
    password: SecretStr | None = None
    """The password for basic authentication."""
    headers: dict[str, SecretStr] = Field(default_factory=dict)
    """Further request headers, such as { X-Scope-OrgID = "shop" } for a tenant of Mimir."""
    ca_file: Path | None = None
    """PEM certificates to trust for an https URL, in place of the system's."""
    cert_file: Path | None = None
    """A PEM client certificate. It is read again for each request, so it can be rotated."""
    key_file: Path | None = None
    """The client certificate's unencrypted PEM key, if `cert_file` does not contain it."""

    @field_validator("label", mode="before")
    @classmethod
    def _join_labels(cls, value: Any) -> Any:
        return ",".join(map(str, value)) if isinstance(value, list | tuple) else value

    @field_validator("headers", mode="before")
    @classmethod
    def _parse_headers(cls, value: Any) -> Any:
        return parse_value(value) if isinstance(value, str) else value  # GLNODE_PROMETHEUS_1_HEADERS

    @field_validator("url")
    @classmethod
    def _validate_url(cls, secret: SecretStr | None) -> SecretStr | None:
        if secret is None:
            return None
        try:
            url = URL(secret.get_secret_value())
        except ValueError:
            url = URL()
        # A password with a bare / ? or # would be parsed as part of the address, and so be logged.
        is_misparsed = "@" in url.path_qs + url.fragment
        if url.scheme not in ("http", "https") or not url.host or is_misparsed:
            raise ValueError("write it like http://localhost:9090, with any password in prometheus.password")
        return secret

    @field_validator("headers")
    @classmethod
    def _validate_headers(cls, headers: dict[str, SecretStr]) -> dict[str, SecretStr]:
        for name, value in headers.items():
            if not re.fullmatch(r"[\w-]+", name, re.ASCII):
                raise ValueError("a header's name consists of ASCII letters, digits and hyphens")
            if not re.fullmatch(r"[ -~]*", value.get_secret_value()):
                raise ValueError(f"the value of {name} must be one line of ASCII characters")
        return headers

    @model_validator(mode="after")
    def _validate_combination(self) -> Self:
        if self.url is None:
            if self.counter or self.query:
                raise ValueError("set prometheus.url, or the query is never run")
            return self
        if bool(self.counter) == bool(self.query):
            raise ValueError("set one of prometheus.counter and prometheus.query")
        if self.counter and re.match(r"[^{]*[(\[]", self.counter):
            raise ValueError("prometheus.counter takes a bare selector; put other PromQL in prometheus.query")
        if not (self.labels or self.name):
            raise ValueError(
                "set prometheus.label to the label that names each series, or prometheus.name for one series"
            )
        uses_basic = self.username is not None or URL(self.url.get_secret_value()).user is not None
        has_header = "authorization" in map(str.lower, self.headers)
        if sum([uses_basic, has_header, bool(self.bearer_token), bool(self.bearer_token_file)]) > 1:
            raise ValueError(
                "set only one of bearer_token, bearer_token_file, a user name and an Authorization header"
            )
        if self.password is not None and not uses_basic:
            raise ValueError("prometheus.password needs prometheus.username")
        if self.key_file and not self.cert_file:
            raise ValueError("prometheus.key_file needs prometheus.cert_file")
        return self

    @property
    def labels(self) -> list[str]:
        return [name for part in (self.label or "").split(",") if (name := part.strip(' "'))]

    @property
    def series_rule(self) -> Rule:
        """The rule of this source's series. A rate stored as a count would be divided by the step again."""
        return self.rule or ("sum" if self.counter or self._uses_increase else "mean")

    @property
    def _uses_increase(self) -> bool:
        return bool(re.search(r"\bincrease\w*\s*\(", re.sub(_STRING, "", self.query or "")))

    def validate_step(self, step_s: int) -> None:
        """Raise ValueError if this source cannot give true values at a step of `step_s`."""
        if self.counter and "scrape_interval" in self.model_fields_set and step_s < 2 * self.scrape_interval:
            raise ValueError(
                f"a step of {step_s}s holds fewer than two scrapes at prometheus.scrape_interval = "
                f"{self.scrape_interval:g}s; raise step, or scrape more often"
            )
        if self._uses_increase and self.series_rule == "sum":
            ranges = re.findall(r"\[\s*(\d[\w.]*)", re.sub(_STRING, "", self.build_expression(step_s)))
            if ranges and not any(_is_duration(text, step_s) for text in ranges):
                raise ValueError(
                    f"prometheus.query counts [{ranges[0]}] of each {step_s}s step; write [$step] instead, "
                    'or set prometheus.rule = "mean" if the result is a rate'
                )

    def get_interval_s(self, step_s: int) -> int:
        """Return the shortest part of a step whose count is exact: whole minutes and whole scrapes."""
        if self.counter and self.series_rule == "sum":
            for interval_s in range(_MIN_INTERVAL_S, step_s, _MIN_INTERVAL_S):
                if step_s % interval_s == 0 and interval_s % self.scrape_interval == 0:
                    return interval_s
        return step_s

    def build_expression(self, step_s: int, quote_labels: bool = True) -> str:
        """Return the PromQL whose value at time t describes the `step_s` seconds that end at t."""
        if not self.counter:
            return re.sub(r"\$step\b|\$\{step\}", f"{step_s}s", self.query or "")
        labels = ", ".join(_format_label(label, quote_labels) for label in self.labels)
        return _build_counter_expression(self.counter, labels, step_s, self.scrape_interval)


PrometheusSources = Annotated[
    Annotated[PrometheusSettings, Tag(TABLE_TAG)] | Annotated[tuple[PrometheusSettings, ...], Tag(ARRAY_TAG)],
    Discriminator(get_table_tag),
]
"""`[prometheus]`, or several `[[prometheus]]`."""


def list_sources(sources: PrometheusSettings | Sequence[PrometheusSettings]) -> list[PrometheusSettings]:
    """Return the sources that have a URL."""
    return [each for each in ([sources] if isinstance(sources, PrometheusSettings) else sources) if each.url]


def validate_sources(sources: PrometheusSettings | Sequence[PrometheusSettings], step_s: int) -> None:
    for source in list_sources(sources):
        source.validate_step(step_s)


def _is_duration(text: str, duration_s: int) -> bool:
    try:
        return parse_duration(text) == duration_s
    except ValueError:
        return text == "1i"  # one step, in VictoriaMetrics


def _format_label(label: str, quote: bool) -> str:
    """Prometheus 3 quotes a name such as service.name; older VictoriaMetrics escapes it."""
    if re.fullmatch(r"[a-zA-Z_][a-zA-Z0-9_]*", label):
        return label
    return json.dumps(label, ensure_ascii=False) if quote else re.sub(r"([^\w.])", r"\\\1", label)


def _build_counter_expression(counter: str, labels: str, step_s: int, scrape_interval_s: float) -> str:
    """Sum, by `labels`, each time series' increase. The first of three terms that has a value counts."""
    scrape_s = int(scrape_interval_s) + 1
    edge_s = min(max(int(1.5 * scrape_interval_s) + 1, step_s // 20), step_s)
    offset = f" offset {step_s}s"
    at_end = f"last_over_time({counter}[{scrape_s}s])"
    at_start = f"last_over_time({counter}[{scrape_s}s]{offset})"

    # increase() omits what is counted between the scrapes on either side of a step's start, and
    # extrapolates the rest. The difference is exact, unless steps hold unequal numbers of scrapes.
    terms = []
    if step_s % scrape_interval_s == 0 or step_s >= 20 * scrape_interval_s:
        terms.append(f"({at_end} - {at_start} unless resets({counter}[{step_s + scrape_s}s]) > 0)")

    # A time series that its target did not expose at the step's start began at 0. The same `up` series
    # must span the step, because a relabelled target renames counters without resetting them.
    matchers = [match[0] for match in _MATCHER.finditer(counter) if match[1] in ("job", "instance")]
    up = f"up{{{', '.join(matchers)}}}[{scrape_s}s]"
    was_up = f"(last_over_time({up}{offset}) == 1 and last_over_time({up}))"
    earlier = f"last_over_time({counter}[{_MAX_ABSENCE_S}s]{offset})"
    terms.append(
        f"(({at_end} - {earlier} >= 0 or {at_end}) unless {at_start} and on (job, instance) {was_up})"
    )

    # Otherwise increase(), as after a reset. In VictoriaMetrics it includes all that was counted during
    # a preceding scrape outage, so there the step's own samples bound it.
    window = f"{counter}[{step_s}s]"
    bounded = (
        f"max_over_time({window}) - min_over_time({window}) < increase({window}) / 2"
        f" unless count_over_time({counter}[{edge_s}s]{offset})"
    )
    # Without scrapes at both edges of the step, the result would look like a drop in load.
    scraped = "".join(
        f" and on ({labels}) count_over_time({counter}[{edge_s}s]{f' offset {offset_s}s' * (offset_s > 0)})"
        for offset_s in sorted({0, step_s - edge_s, step_s})
    )
    terms.append(f"(({bounded} or increase({window})){scraped})")
    return f"sum{f' by ({labels}) ' * bool(labels)}({' or '.join(terms)})"
