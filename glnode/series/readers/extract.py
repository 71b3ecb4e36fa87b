"""Build the series of a raw table."""

from dataclasses import replace

import numpy as np
import pyarrow.compute as pc
from numpy.typing import NDArray

from glnode.common.errors import InputError
from glnode.series.cells import unescape_cell
from glnode.series.observations import quote_text
from glnode.series.readers.layout import Layout, detect_layout
from glnode.series.readers.names import check_label_variants, find_row_groups
from glnode.series.readers.numbers import NUMBER_PATTERN
from glnode.series.readers.raw_table import (
    Column,
    Mask,
    RawTable,
    format_names,
    format_truncated_list,
    match_regex,
    to_mask,
)
from glnode.series.readers.row_semantics import RowInterpreter
from glnode.series.readers.time_column import find_time_column, is_time_header
from glnode.series.readers.times import ParsedTimes, check_outliers, parse_times, resolve_repeated_hour
from glnode.series.readers.values import ValueReader
from glnode.series.settings import ReadSettings
from glnode.series.table import SeriesGroup, Table, detect_spacing_us, round_to_step_s

_SUMMARY_ROW = (
    r"(?i)^((grand |sub)?totals?|totale|totaal|sum|summe|suma|gesamt|average|avg|mean|median|min|max)\b"
)
_COMMENT_ROW = r"^#( |[a-zA-Z]+ )"
_CLOUDWATCH_KEYS = {"Id", "StatusCode", "Full label", "Label"}


def extract_table(table: RawTable, settings: ReadSettings, step_s: int | None = None) -> Table:
    """Return the series in `table`. `step_s` is the step that they will be resampled to, if it is known."""
    is_cloudwatch = len(_CLOUDWATCH_KEYS.intersection(row[0] for row in table.preamble if row)) >= 3
    if is_cloudwatch:
        table.defaults["absent_rows"] = "zero"
    is_sum_requested = settings.rule == "sum" and "rule" in settings.model_fields_set
    given = settings.model_dump(exclude_unset=True, exclude_none=True)
    table.defaults = {key: value for key, value in table.defaults.items() if key not in given}
    settings = settings.model_copy(update=table.defaults | table.overrides)

    time_column = find_time_column(table, settings)
    time = time_column.column
    times = parse_times(table, time, time_column.zone, settings.date_order)
    if times.errors:
        time, times = _filter_rows(table, time, times, _find_data_rows(table, time, times))
    check_outliers(table, time, times.earlier)
    row_times_us = times.earlier.take(time.codes)
    layout = detect_layout(table, replace(time_column, column=time), row_times_us, settings)
    check_label_variants(table, layout, time)
    if settings.node is not None:
        is_selected = _find_node_rows(table, layout, settings.node)
        time, times = _filter_rows(table, time, times, is_selected)
        layout, row_times_us = layout.filter_rows(is_selected), row_times_us[is_selected]
    if layout.ignored and not settings.value_column:
        table.notes.append(f"Ignored: {format_truncated_list([str(column) for column in layout.ignored])}.")

    values = ValueReader(table, layout, settings, is_sum_requested)
    interpreter = RowInterpreter(table, layout, settings, step_s)
    has_repeated_hour = bool((times.earlier != times.later).any())
    groups, all_times_us = [], [times.earlier]
    for row_group in find_row_groups(table, layout, time):
        rows = row_group.rows
        times_us = row_times_us.take(rows)
        if has_repeated_hour:
            times_us = resolve_repeated_hour(times_us, times.later[time.codes[rows]])
            all_times_us.append(times_us[times_us != row_times_us[rows]])
        if not (is_increasing := bool((times_us[1:] > times_us[:-1]).all())):
            order = np.argsort(times_us, kind="stable")
            rows, times_us = rows[order], times_us[order]
        is_whole_table = is_increasing and len(rows) == len(time)
        matrix, rules = values.read_group(row_group.names, None if is_whole_table else rows)
        group = SeriesGroup(row_group.names, row_group.node, times_us, matrix, rules, 0)
        groups.append(group if is_increasing else interpreter.merge_repeated_rows(group, rows))

    times_us = _sort_unique(np.concatenate(all_times_us))
    groups, spacing_us = _assign_intervals(_merge_aligned_groups(groups), times_us)
    groups = interpreter.convert_counters(groups)
    groups = [
        interpreter.clear_uncertain_interval(interpreter.fill_absent_rows(group, is_cloudwatch))
        for group in groups
    ]
    counts = [np.count_nonzero(group.values >= 0, axis=1) for group in groups]
    if not (value_count := sum(int(count.sum()) for count in counts)):
        raise InputError(f"{table.source} has no values: every cell is empty, negative or not finite.")
    interpreter.report_results(value_count)
    values.report_results()
    empty = [
        group.names[index]
        for group, count in zip(groups, counts, strict=True)
        for index in np.flatnonzero(count == 0)
    ]
    if empty:
        table.notes.append(f"Series with no values: {format_names(empty)}.")
    is_long = bool(layout.node or layout.labels)
    return Table(
        table.source, tuple(groups), times_us, round_to_step_s(spacing_us), is_long, tuple(table.notes)
    )


def _sort_unique(times_us: NDArray[np.int64]) -> NDArray[np.int64]:
    return times_us if (times_us[1:] > times_us[:-1]).all() else np.unique(times_us)


def _merge_aligned_groups(groups: list[SeriesGroup]) -> list[SeriesGroup]:
    """Merge consecutive groups with the same node and times, so that later stages process them in bulk."""
    runs: list[list[SeriesGroup]] = []
    for group in groups:
        if runs and runs[-1][0].node == group.node and np.array_equal(runs[-1][0].times_us, group.times_us):
            runs[-1].append(group)
        else:
            runs.append([group])
    return [
        replace(
            run[0],
            names=[name for group in run for name in group.names],
            values=np.concatenate([group.values for group in run]) if len(run) > 1 else run[0].values,
            rules=[rule for group in run for rule in group.rules],
        )
        for run in runs
    ]


def _assign_intervals(
    groups: list[SeriesGroup], times_us: NDArray[np.int64]
) -> tuple[list[SeriesGroup], int]:
    """Return the groups with their row intervals, and the spacing of the table, whose times are given."""
    spacings_us = [detect_spacing_us(group.times_us) for group in groups]
    # Each series of a long file may be sampled at its own offset, so the longest one takes precedence.
    longest = max(range(len(groups)), key=lambda index: len(groups[index].times_us))
    table_us = spacings_us[longest] or detect_spacing_us(times_us)
    results = []
    for group, spacing_us in zip(groups, spacings_us, strict=True):
        # A series with a few rows on the table's grid is sparse; it does not have a longer interval.
        is_sparse = spacing_us == 0 or (spacing_us != table_us and len(group.times_us) < 8)
        if table_us and is_sparse and not (np.diff(group.times_us) % table_us).any():
            spacing_us = table_us
        elif len(group.times_us) < 3:  # two rows do not establish a cadence
            spacing_us = 0
        results.append(replace(group, interval_us=spacing_us))
    return results, table_us


def _filter_rows(table: RawTable, time: Column, times: ParsedTimes, rows: Mask) -> tuple[Column, ParsedTimes]:
    is_used = np.zeros(len(time.cells), bool)
    is_used[time.codes[rows]] = True
    table.filter_rows(rows)
    return time.filter_rows(rows), ParsedTimes(times.earlier[is_used], times.later[is_used])


def _find_data_rows(table: RawTable, time: Column, times: ParsedTimes) -> Mask:
    """Return the rows with a time. Any other must be empty, a comment, a header or a total."""
    is_invalid = np.zeros(len(time.cells), bool)
    is_invalid[list(times.errors)] = True
    is_untimed = is_invalid[time.codes]
    rows = np.flatnonzero(is_untimed)
    time_texts = time.get_texts(rows)
    has_time_text = to_mask(pc.not_equal(time_texts, ""))
    has_number, differs_from_header = np.zeros((2, len(rows)), bool)
    for column in table.columns:
        if column.index != time.index:
            texts = column.get_texts(rows)
            differs = to_mask(pc.not_equal(pc.utf8_lower(texts), pc.utf8_lower(column.header)))
            differs = differs & to_mask(pc.not_equal(texts, ""))
            if differs.any():
                has_number |= match_regex(texts, NUMBER_PATTERN) & differs
                differs_from_header |= differs
    header_cells = table.columns[time.index].filter_rows(is_untimed)
    is_header = np.array(
        [
            bool(text) and (text == time.header or is_time_header(text))
            for text in header_cells.get_texts().to_pylist()
        ]
    )
    if (starts_table := differs_from_header & is_header[header_cells.codes]).any():
        cause = "another table begins here, with other columns. Save each table in a separate file."
        raise table.make_error(int(rows[starts_table.argmax()]), None, cause)
    if has_number.any():
        first_cells = table.columns[0].get_texts(rows)
        is_summary = match_regex(pc.if_else(has_time_text, time_texts, first_cells), _SUMMARY_ROW)
        is_data = has_number & ~is_summary & ~match_regex(first_cells, _COMMENT_ROW)
    else:
        is_data = has_time_text & is_untimed.all()
    if is_data.any():
        row = int(rows[is_data.argmax()])
        text, error = time.get_text(row), times.errors[int(time.codes[row])]
        raise table.make_error(row, time, f"{quote_text(text)} {error}." if text else "the time is missing.")
    if is_untimed.all():
        raise InputError(f"{table.source} has no rows of data below its header.")
    if len(skipped := rows[has_number]):
        locations = format_truncated_list(
            [table.format_location(row) for row in skipped[:3]], total=len(skipped)
        )
        table.notes.append(f"Totals and comments were skipped: {locations}.")
    return ~is_untimed


def _find_node_rows(table: RawTable, layout: Layout, node: str) -> Mask:
    if layout.node is None:
        raise InputError(f"{table.source} has no node column. Omit --node.")
    names = [unescape_cell(text) for text in layout.node.cells.to_pylist()]
    if node not in names:
        raise InputError(f"{table.source} has no node {quote_text(node)}. It has {format_names(names, 8)}.")
    return layout.node.codes == names.index(node)
