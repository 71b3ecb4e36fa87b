"""Read JSON into a raw table: Prometheus, VictoriaMetrics and CloudWatch responses, or a list of records."""

import json
import re
from collections.abc import Iterator, Sequence
from typing import Any, TypeVar

import numpy as np
import pyarrow as pa
from pydantic import BaseModel, StrictFloat, StrictInt, ValidationError

from glnode.common.errors import InputError
from glnode.series.observations import quote_text
from glnode.series.readers.delimited import read_rows
from glnode.series.readers.raw_table import RawTable, check_size, format_names
from glnode.series.settings import ReadSettings

_NAME_LABELS = ("service", "service_name", "function_name", "function", "app", "handler", "job", "__name__")
_STATISTICS = ("Sum", "SampleCount", "Average", "Maximum", "Minimum")
_COUNTER_SUFFIXES = ("_total", "_count", "_sum", "_bucket")

Scalar = StrictInt | StrictFloat | str
Schema = TypeVar("Schema", bound=BaseModel)
Samples = tuple[str, Sequence[Scalar], Sequence[Scalar | None]]  # name, times, values


class _PrometheusSeries(BaseModel):
    """An element of a range query's result, or a line of VictoriaMetrics' `/api/v1/export`."""

    metric: dict[str, str]
    values: list[tuple[Scalar, Scalar | None]] | list[Scalar | None]
    timestamps: list[Scalar] | None = None


class _CloudWatchSeries(BaseModel):
    """An element of the `MetricDataResults` of `aws cloudwatch get-metric-data`."""

    Id: str = "value"
    Label: str = ""
    Timestamps: list[Scalar]
    Values: list[Scalar | None]
    StatusCode: str = "Complete"


class _CloudWatchStatistics(BaseModel):
    """The output of `aws cloudwatch get-metric-statistics`."""

    Label: str = "value"
    Datapoints: list[dict[str, Any]]


def read_json(text: str, source: str, settings: ReadSettings) -> RawTable:
    """Read one JSON document, or several in a row as in JSON Lines or concatenated pages."""
    documents = list(_parse_documents(text, source))
    items = [item for each in documents for item in _to_list(each)]
    if not items or not all(isinstance(item, dict) for item in items):
        raise InputError(f"{source} is JSON with no objects to read. Export a list of records, or CSV.")
    first = items[0]
    if "MetricDataResults" in first:
        return _read_metric_data(items, source)
    if "Datapoints" in first:
        return _read_metric_statistics(items, source, settings)
    if _is_query_response(first):
        items = [series for item in items for series in _get_query_result(item, source)]
        return _read_prometheus(items, source, settings)
    if isinstance(first.get("metric"), dict):
        return _read_prometheus(items, source, settings)
    lists = [key for key, value in first.items() if isinstance(value, list) and value]
    if len(lists) == 1 and isinstance(first[lists[0]][0], dict):  # such as {"observations": [...]}
        table = _read_records(
            [record for item in items for record in _to_list(item.get(lists[0]))], source, settings
        )
        table.defaults = {"rule": first["rule"]} if first.get("rule") in ("sum", "mean") else {}
        return table
    if len(items) > 1:
        return _read_records(items, source, settings)
    raise InputError(
        f"{source} is JSON with the keys {format_names(list(first), 8)}. Expected a Prometheus range query, "
        "CloudWatch metric data, or a list of records with a time and a value."
    )


def _to_list(value: Any) -> list[Any]:
    return value if isinstance(value, list) else [value]


def _is_query_response(document: dict[str, Any]) -> bool:
    data = document.get("data", document)
    return "errorType" in document or (isinstance(data, dict) and "resultType" in data)


def _parse_documents(text: str, source: str) -> Iterator[Any]:
    def build_object(pairs: list[tuple[str, Any]]) -> dict[str, Any]:
        if len(result := dict(pairs)) < len(pairs):
            keys = [key for key, _ in pairs]
            repeated = next(key for key in keys if keys.count(key) > 1)
            raise InputError(f"{source} has the key {quote_text(repeated)} twice in one object. Remove one.")
        return result

    decoder, whitespace = json.JSONDecoder(object_pairs_hook=build_object), re.compile(r"\s*")
    position = 0
    try:
        while (position := whitespace.match(text, position).end()) < len(text):  # type: ignore[union-attr]
            document, position = decoder.raw_decode(text, position)
            yield document
    except (ValueError, RecursionError) as error:
        raise InputError(f"{source} is not valid JSON: {error}. Export it again.") from None


def _validate_object(schema: type[Schema], item: object, source: str) -> Schema:
    try:
        return schema.model_validate(item)
    except ValidationError as error:
        first = error.errors()[0]
        location = ".".join(str(key) for key in first["loc"][:1]) or "a result"
        raise InputError(f"{source}: {location} is invalid: {first['msg']}. Export it again.") from None


def _get_query_result(response: dict[str, Any], source: str) -> list[Any]:
    if response.get("status") == "error":
        raise InputError(f"{source} is a failed query: {quote_text(response.get('error'))}.")
    # PromQL annotations describe the query; any other warning means that a store did not respond.
    warnings = [
        text for text in map(str, _to_list(response.get("warnings") or [])) if not text.startswith("PromQL ")
    ]
    if warnings or response.get("isPartial"):
        cause = f" ({quote_text(warnings[0])})" if warnings else ""
        raise InputError(f"{source} is a partial response{cause}, so its load is too low. Repeat the query.")
    data = response.get("data", response)
    result_type = data.get("resultType") if isinstance(data, dict) else None
    if result_type != "matrix" or not isinstance(data.get("result"), list):
        raise InputError(
            f"{source} has resultType {quote_text(result_type)} and no matrix. Export /api/v1/query_range."
        )
    return list(data["result"])


def _read_prometheus(items: list[Any], source: str, settings: ReadSettings) -> RawTable:
    results = [_validate_object(_PrometheusSeries, item, source) for item in items]
    labels = _select_name_labels([result.metric for result in results], source, settings)
    series: list[Samples] = []
    for result in results:
        name = "/".join(result.metric[label] for label in labels if result.metric.get(label)) or "value"
        if result.timestamps is not None:
            series.append((name, result.timestamps, result.values))  # type: ignore[arg-type]
        elif all(isinstance(pair, tuple) for pair in result.values):
            series.append((name, *(zip(*result.values, strict=True) if result.values else ((), ()))))  # type: ignore[arg-type]
        else:
            raise InputError(f"{source}: the values of {quote_text(name)} have no times. Export it again.")
    table = _build_table(series, source)
    # PromQL functions drop `__name__`, so it marks the raw samples of a counter.
    is_counter = [result.metric.get("__name__", "").endswith(_COUNTER_SUFFIXES) for result in results]
    if any(is_counter) and not all(is_counter):
        raise InputError(f"{source} mixes counters with other metrics. Export one metric to each file.")
    table.defaults = {"cumulative": True} if all(is_counter) else {"rule": "mean"}
    table.defaults["absent_rows"] = "gap"
    if not all(is_counter) and "rule" not in settings.model_fields_set and not settings.cumulative:
        table.notes.append("The values are read as rates per second. If the query counts, pass --rule sum.")
    return table


def _select_name_labels(metrics: list[dict[str, str]], source: str, settings: ReadSettings) -> list[str]:
    """Return the labels of `--series-column`, or those that distinguish the series, or one that names it."""
    labels = sorted({label for metric in metrics for label in metric})
    if settings.series_column:
        requested = [label.strip() for label in settings.series_column.split(",")]
        if missing := [label for label in requested if label not in labels]:
            raise InputError(
                f"{source} has no label {quote_text(missing[0])} for --series-column. "
                f"It has {format_names(labels, 8)}."
            )
        return requested
    labels = [label for label in _NAME_LABELS if label in labels] + [
        label for label in labels if label not in _NAME_LABELS
    ]
    return [label for label in labels if len({metric.get(label) for metric in metrics}) > 1] or labels[:1]


def _read_metric_data(pages: list[dict[str, Any]], source: str) -> RawTable:
    results = [
        _validate_object(_CloudWatchSeries, item, source)
        for page in pages
        for item in _to_list(page.get("MetricDataResults"))
    ]
    for result in results:
        if result.StatusCode not in ("Complete", "PartialData"):
            name, status = quote_text(result.Label or result.Id), quote_text(result.StatusCode)
            raise InputError(f"{source}: {name} has the status {status}. Repeat the query.")
    # Pages repeat a label with the same id. Two queries can also have the same label, but not the same id.
    has_unique_labels = len({result.Label for result in results}) == len({(r.Label, r.Id) for r in results})
    series: list[Samples] = [
        (
            result.Label if has_unique_labels else f"{result.Label}/{result.Id}",
            result.Timestamps,
            result.Values,
        )
        if result.Label
        else (result.Id, result.Timestamps, result.Values)
        for result in results
    ]
    table = _build_table(series, source)
    table.defaults = {"absent_rows": "zero"}  # CloudWatch publishes no data point for an idle period
    if pages[-1].get("NextToken"):
        table.notes.append("The export has a NextToken, so it lacks the remaining pages.")
    return table


def _read_metric_statistics(items: list[dict[str, Any]], source: str, settings: ReadSettings) -> RawTable:
    results = [_validate_object(_CloudWatchStatistics, item, source) for item in items]
    points = [point for result in results for point in result.Datapoints]
    available = [name for name in _STATISTICS if points and all(name in point for point in points)]
    statistic = next((name for name in available if settings.value_column in (None, name)), None)
    if statistic is None or not all("Timestamp" in point for point in points):
        expected = settings.value_column or " or ".join(_STATISTICS)
        raise InputError(f"{source} needs Datapoints that all have a Timestamp and {expected}.")
    series: list[Samples] = [
        (result.Label, *([point[key] for point in result.Datapoints] for key in ("Timestamp", statistic)))  # type: ignore[misc]
        for result in results
    ]
    table = _build_table(series, source)
    is_count = statistic in ("Sum", "SampleCount") and not str(points[0].get("Unit")).endswith("/Second")
    table.defaults = {"absent_rows": "zero"} if is_count else {"rule": "mean"}
    return table


def _build_table(series: list[Samples], source: str) -> RawTable:
    """Return a long table with one row for each sample."""
    for name, times, values in series:
        if len(times) != len(values):
            raise InputError(f"{source}: {quote_text(name)} has {len(times)} times and {len(values)} values.")
    counts = [len(times) for _, times, _ in series]
    if not sum(counts):
        raise InputError(f"{source} has no samples. Check the query and its time range.")
    check_size(source, sum(counts), 3)
    columns = {
        "time": [str(time) for _, times, _ in series for time in times],
        "series": [name for (name, _, _), count in zip(series, counts, strict=True) for _ in range(count)],
        "value": ["" if value is None else str(value) for _, _, values in series for value in values],
    }
    try:
        table = RawTable.from_arrow(source, pa.table(columns), list(columns), np.arange(1, sum(counts) + 1))
    except UnicodeError:
        raise InputError(f"{source} contains an unpaired Unicode surrogate. Export it again.") from None
    table.overrides = {"time_column": "time", "series_column": "series", "value_column": "value"}
    table.overrides["decimal"] = "point"
    return table


def _read_records(records: list[Any], source: str, settings: ReadSettings) -> RawTable:
    """Read objects as the rows of a table. The keys of a nested object become columns."""
    rows = []
    for index, record in enumerate(records):
        if not isinstance(record, dict):
            raise InputError(f"{source}: record {index + 1} is not an object.")
        row = {key: value for key, value in record.items() if not isinstance(value, dict | list)}
        for parent, child in record.items():
            for key, value in child.items() if isinstance(child, dict) else ():
                if not isinstance(value, dict | list):
                    row[f"{parent}.{key}" if key in row else key] = value
        rows.append(row)
    headers = list(dict.fromkeys(key for row in rows for key in row))
    check_size(source, len(rows), len(headers))
    table = read_rows([headers, *(list(map(row.get, headers)) for row in rows)], source, settings)
    table.row_numbers -= 1  # the header row is not in the file
    return table
