"""Name a table's series, and find the rows of each."""

import re
import unicodedata
from collections import Counter
from dataclasses import dataclass, replace

import numpy as np

from glnode.common.errors import InputError
from glnode.series.cells import unescape_cell
from glnode.series.observations import check_name, quote_text
from glnode.series.readers.layout import Layout
from glnode.series.readers.raw_table import (
    Column,
    Indices,
    RawTable,
    format_truncated_list,
    group_rows,
    select_group_rows,
)

MAX_SERIES = 100_000

_MAX_TYPO_SHARE = 0.1  # of the rows of the most frequent variant of a name
_DECORATION = re.compile(r"</?[a-z]+>|&[a-z]+;|[\s*`\u200b]|\.$")


@dataclass(frozen=True, eq=False)
class RowGroup:
    """The rows that share a node and labels. Each value column yields one series."""

    names: list[str]
    node: str | None
    rows: Indices


def find_row_groups(table: RawTable, layout: Layout, time: Column) -> list[RowGroup]:
    """Return the groups sorted by name, so that the row order of a long file does not matter."""
    keys = layout.keys
    codes, count = group_rows(keys, len(time))
    if count * len(layout.values) > MAX_SERIES:
        raise InputError(
            f"{table.source} has {count * len(layout.values):,} series by "
            f"{format_truncated_list([*map(str, keys)])}, over the limit of {MAX_SERIES:,}. "
            "Check --series-column, or split the file."
        )
    order = np.argsort(codes, kind="stable")
    rows_by_group = np.split(order, np.cumsum(np.bincount(codes, minlength=count))[:-1])
    # A label other than the first may be empty, as an absent Prometheus label is.
    names = [_parse_label_names(table, key, key in layout.labels[1:]) for key in keys]
    headers = [_parse_header_name(table, column) for column in layout.values]

    groups = []
    for rows, row in zip(rows_by_group, select_group_rows(codes, count), strict=True):
        labels = [key_names[key.codes[row]] for key, key_names in zip(keys, names, strict=True)]
        node = labels.pop(0) if layout.node else None
        prefix = "/".join(filter(None, labels))
        if len(headers) > 1 or not (labels or node):
            groups.append(
                RowGroup([f"{prefix}/{name}" for name in headers] if prefix else headers, node, rows)
            )
        else:
            # With no label, the only column of one node is named by its header, and of several by the node.
            default = headers[0] if count == 1 and layout.values[0].key != "value" else str(node)
            groups.append(RowGroup([prefix or default], node, rows))
    if layout.node and _find_duplicate_name(groups):
        groups = [replace(group, names=[f"{group.node}/{name}" for name in group.names]) for group in groups]
    if name := _find_duplicate_name(groups):
        raise InputError(f"{table.source} has two series named {quote_text(name)}. Rename one.")
    for group in groups if keys else ():
        try:
            check_name(max(group.names, key=len))
        except ValueError as error:
            raise table.make_error(int(group.rows[0]), None, f"{error}.") from None
    return sorted(groups, key=lambda group: group.names)


def _find_duplicate_name(groups: list[RowGroup]) -> str | None:
    counts = Counter(name for group in groups for name in group.names)
    return next((name for name, count in counts.items() if count > 1), None)


def _parse_header_name(table: RawTable, column: Column) -> str:
    name = unicodedata.normalize("NFC", column.header)
    try:
        return check_name(unescape_cell(name if name.isprintable() else re.sub(r"[\n\t]+", " ", name)))
    except ValueError as error:
        raise InputError(f"{table.source}, header of column {column.index + 1}: {error}.") from None


def _parse_label_names(table: RawTable, label: Column, allow_empty: bool) -> list[str]:
    names = []
    for cell, text in enumerate(label.cells.to_pylist()):
        try:
            names.append("" if allow_empty and not text else check_name(unescape_cell(text)))
        except ValueError as error:
            row = label.find_first_row(np.arange(len(label.cells)) == cell)
            raise table.make_error(row, label, f"{error}.") from None
    return names


def check_label_variants(table: RawTable, layout: Layout, time: Column) -> None:
    """Reject a name that differs from another only in letter case, spacing or markup.

    They are two real series if they have rows with the same time and other labels, and neither is rare.
    """
    for label in layout.keys:
        _check_variants(table, label, [time, *(other for other in layout.keys if other is not label)])


def _check_variants(table: RawTable, label: Column, other_keys: list[Column]) -> None:
    names = label.cells.to_pylist()
    variants: dict[str, list[int]] = {}
    for cell, name in enumerate(names):
        key = _DECORATION.sub("", unicodedata.normalize("NFKC", name).casefold())
        variants.setdefault(key or name, []).append(cell)
    if not (similar := [cells for cells in variants.values() if len(cells) > 1]):
        return
    counts = np.bincount(label.codes)
    row_keys, _ = group_rows(other_keys, len(label))
    for common, *others in (sorted(cells, key=lambda cell: -counts[cell]) for cells in similar):
        for cell in others:
            overlap = np.isin(row_keys[label.codes == cell], row_keys[label.codes == common]).sum()
            if (
                counts[cell] <= _MAX_TYPO_SHARE * counts[common]
                or not overlap
                or counts[cell] == 1 < counts[common]
            ):
                cause = f"is written {quote_text(names[common])} in other rows. Use one form, or rename it."
                raise table.make_cell_error(label, np.arange(len(names)) == cell, cause)
