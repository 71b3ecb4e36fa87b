"""Read a Parquet file into a raw table."""

import json

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq

from glnode.common.errors import InputError
from glnode.series.readers.raw_table import RawTable, check_size, format_names

_MIN_THREADED_CELLS = 1_000_000
_FLOAT64_ID = pa.float64().id


def read_parquet(data: bytes, source: str) -> RawTable:
    try:
        file = pq.ParquetFile(pa.BufferReader(data))
        metadata = file.metadata
        row_groups = [metadata.row_group(index) for index in range(metadata.num_row_groups)]
        row_count = sum(group.num_rows for group in row_groups)
        check_size(
            source, row_count, metadata.num_columns, sum(group.total_byte_size for group in row_groups)
        )
        table = file.read(use_threads=row_count * metadata.num_columns >= _MIN_THREADED_CELLS)
        schema = table.schema
        if len(set(names := schema.names)) < len(names):
            raise InputError(f"{source} has two columns with the same name. Rename one.")
        nested_names = []
        for name, type_ in zip(names, schema.types, strict=True):
            if type_.id == _FLOAT64_ID:
                continue
            if pa.types.is_nested(type_):
                nested_names.append(name)
                table = table.drop_columns(name)
            elif (array := _convert_column(table, schema.field(name))) is not None:
                table = table.set_column(table.schema.get_field_index(name), name, array)
        if not table.num_rows or not table.num_columns:
            raise InputError(f"{source} has no rows of data.")
        raw = RawTable.from_arrow(source, table, table.schema.names, np.arange(1, table.num_rows + 1))
    except (pa.ArrowException, OSError, ValueError, KeyError) as error:
        raise InputError(
            f"{source} is a damaged or unsupported Parquet file: {str(error).strip()[:200]!r}."
        ) from None
    if nested_names:
        raw.notes.append(f"Columns of lists or records were ignored: {format_names(nested_names)}.")
    return raw


def _convert_column(table: pa.Table, field: pa.Field) -> pa.ChunkedArray | pa.Array | None:
    """Return a column as numbers, microsecond timestamps or strings; None if it needs no conversion."""
    array, type_ = table.column(field.name), field.type
    if frequency := _get_period_frequency(field):
        import pandas as pd

        ordinals = array.combine_chunks()
        ordinals = getattr(ordinals, "storage", ordinals).fill_null(np.iinfo(np.int64).min)  # NaT
        periods = pd.PeriodIndex.from_ordinals(ordinals.to_numpy(), freq=frequency)
        return pa.array(periods.to_timestamp(how="start")).cast(pa.timestamp("us"), safe=False)
    if pa.types.is_dictionary(type_):  # a categorical may list categories that no row uses
        array, type_ = array.cast(type_.value_type), type_.value_type
    if pa.types.is_integer(type_) or pa.types.is_floating(type_):
        # float64 would round a Unix time in nanoseconds or a 64-bit identifier.
        is_large = pa.types.is_integer(type_) and abs(array[0].as_py() or 0) > 2**53 if len(array) else False
        if is_large:
            return array.cast(pa.string())
        is_supported = type_ == field.type and not pa.types.is_float16(type_)
        return None if is_supported else array.cast(pa.float64(), safe=False)
    if pa.types.is_decimal(type_):
        return array.cast(pa.string()).cast(pa.float64())
    if pa.types.is_timestamp(type_):
        return array.cast(pa.timestamp("us", type_.tz and "UTC"), safe=False)
    array = array.cast(pa.string())
    array.validate(full=True)
    return array


def _get_period_frequency(field: pa.Field) -> str | None:
    """Return the frequency of a pandas Period column, whether or not pandas has registered its type."""
    if getattr(field.type, "extension_name", None) == "pandas.period":
        return str(field.type.freq)
    metadata = field.metadata or {}
    if metadata.get(b"ARROW:extension:name") == b"pandas.period":
        return str(json.loads(metadata[b"ARROW:extension:metadata"])["freq"])
    return None
