"""Read the value columns of a table into matrices, and determine each series' rule from its unit."""

import re

import numpy as np
from numpy.typing import NDArray

from glnode.series.observations import MAX_VALUE, TOO_LARGE, quote_text
from glnode.series.readers.layout import Layout
from glnode.series.readers.numbers import parse_numbers
from glnode.series.readers.raw_table import (
    Column,
    Indices,
    NumberColumn,
    RawTable,
    format_names,
    format_truncated_list,
)
from glnode.series.readers.units import Unit, find_rate_in_name, parse_rate_unit
from glnode.series.settings import ReadSettings, Rule

_GAUGE_STATISTIC = re.compile(r"\b(Average|Maximum|Minimum|p\d\d(\.\d+)?)$")


class ValueReader:
    """Units in cells, a unit column or a row of units are binding. `--rule sum` overrides one in a name."""

    def __init__(
        self, table: RawTable, layout: Layout, settings: ReadSettings, is_sum_requested: bool
    ) -> None:
        self._table, self._layout, self._is_sum_requested = table, layout, is_sum_requested
        self._default_rule: Rule | None = table.defaults.get("rule")
        self._rate_names: list[str] = []
        columns = layout.values
        text_columns = [column for column in columns if not isinstance(column, NumberColumn)]
        self._parsed = dict(
            zip(text_columns, parse_numbers(table, text_columns, settings.decimal), strict=True)
        )
        if not text_columns and table.matrix is not None and len(table.matrix) == len(columns):
            self._matrix = table.matrix
        else:
            self._matrix = np.empty((len(columns), len(table.row_numbers)))
            for column, output in zip(columns, self._matrix, strict=True):
                if isinstance(column, NumberColumn):
                    output[:] = column.numbers
                else:
                    output[:] = self._parsed[column].numbers.take(column.codes)
        self._remove_invalid_values()
        self._preamble_units = self._find_preamble_units()

    def read_group(
        self, names: list[str], rows: Indices | None
    ) -> tuple[NDArray[np.float64], list[Rule | None]]:
        """Return the (series, rows) values in `rows`, or in all rows, and each series' rule."""
        matrix = self._matrix if rows is None else self._matrix.take(rows, axis=1)
        rules = []
        for index, (name, column) in enumerate(zip(names, self._layout.values, strict=True)):
            rule = self._get_cell_rule(column, rows) if column in self._parsed else None
            if rule is None and self._layout.unit is not None:
                rule = self._apply_unit_column(self._layout.unit, matrix[index], rows)
            if rule is None and (unit := self._find_header_unit(name, column)):
                matrix[index] *= unit.multiplier
                matrix[index] /= unit.period_s
                rule = "mean"
            if rule:
                self._rate_names.append(name)
            rules.append(rule or self._default_rule)
        return matrix, rules

    def report_results(self) -> None:
        if self._rate_names:
            self._table.notes.append(
                "Read by their units as rates per second or gauges, which are averaged over a step: "
                f"{format_names(self._rate_names)}."
            )

    def _remove_invalid_values(self) -> None:
        """Replace infinite and negative values by gaps, and reject values above the limit."""
        table, columns, matrix = self._table, self._layout.values, self._matrix
        if not (np.fmin.reduce(matrix, axis=None) < 0 or np.fmax.reduce(matrix, axis=None) > MAX_VALUE):
            return
        matrix[np.isinf(matrix)] = np.nan
        for index, row in np.argwhere(matrix > MAX_VALUE)[:1]:
            raise table.make_error(
                row, columns[index], f"{quote_text(columns[index].get_text(row))} {TOO_LARGE}."
            )
        if total := len(positions := np.argwhere(matrix < 0)):
            examples = [
                f"{columns[index].get_text(row)} in {table.format_location(row, columns[index])}"
                + "".join(f" ({quote_text(label.get_text(row))})" for label in self._layout.labels[:1])
                for index, row in positions[:3]
            ]
            subject = "1 negative value is a gap" if total == 1 else f"{total:,} negative values are gaps"
            table.notes.append(f"{subject}, not load: {format_truncated_list(examples, total=total)}.")
            matrix[matrix < 0] = np.nan

    def _find_preamble_units(self) -> dict[int, Unit]:
        """Return units by column index, from a row of units or CloudWatch's `Full label` row."""
        units = {}
        for row in self._table.preamble:
            if len(row) > len(self._layout.values):
                for column in self._layout.values:
                    if column.index < len(row) and (text := row[column.index]) != column.header:
                        if unit := parse_rate_unit(text.strip("()[]").removeprefix("1")):
                            units[column.index] = unit
                        elif row[0] == "Full label" and _GAUGE_STATISTIC.search(text):
                            units[column.index] = Unit("gauge")
        return units

    def _find_header_unit(self, name: str, column: Column) -> Unit | None:
        if column.index in self._preamble_units or self._is_sum_requested:
            return self._preamble_units.get(column.index)
        return find_rate_in_name(column.header) or (
            find_rate_in_name(name) if name != column.header else None
        )

    def _get_cell_rule(self, column: Column, rows: Indices | None) -> Rule | None:
        """Return the rule of the units in a series' cells. Raise if they are not convertible."""
        parsed = self._parsed[column]
        if parsed.unit_codes is None:
            return None
        rows = np.arange(len(column)) if rows is None else np.sort(rows)
        cells = column.codes[rows]
        # Zero and a gap are the same in every unit.
        is_informative = parsed.numbers[cells] > 0
        has_dimension = np.array([bool(unit.dimension) for unit in parsed.units])[parsed.unit_codes[cells]]
        if not has_dimension.any():
            return None
        first = parsed.units[parsed.unit_codes[cells[has_dimension.argmax()]]]
        is_compatible = np.array(
            [
                unit.dimension == first.dimension or not (unit.dimension or first.period_s > 1)
                for unit in parsed.units
            ]
        )
        if (is_other := is_informative & ~is_compatible[parsed.unit_codes[cells]]).any():
            row = int(rows[is_other.argmax()])
            cause = "has another unit than the other cells. Export plain numbers (Formatted data off)."
            raise self._table.make_error(row, column, f"{quote_text(column.get_text(row))} {cause}")
        return first.rule

    def _apply_unit_column(
        self, column: Column, values: NDArray[np.float64], rows: Indices | None
    ) -> Rule | None:
        """Convert `values` in place to per second if the unit column gives them rate units."""
        codes = column.codes if rows is None else column.codes[rows]
        used, inverse = np.unique(codes[values >= 0], return_inverse=True)
        units = [parse_rate_unit(text) for text in column.get_texts().take(used).to_pylist()]
        if not any(units):
            return None
        if not all(units):
            cells = np.arange(len(column.cells)) == used[units.index(None)]
            raise self._table.make_cell_error(column, cells, "is not a rate, unlike the series' other units.")
        values[values >= 0] *= np.array([unit.multiplier for unit in units if unit])[inverse]
        values[values >= 0] /= np.array([unit.period_s for unit in units if unit])[inverse]
        return "mean"
