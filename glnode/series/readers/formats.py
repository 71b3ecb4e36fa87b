"""Select the parser for a file's format. Parsers load on first use, which shortens start-up."""

import io
import re
from typing import Any

from glnode.series.readers import raw_table
from glnode.series.readers.containers import open_content, transcode_to_utf8
from glnode.series.readers.delimited import read_delimited
from glnode.series.settings import ReadSettings

_JSON_START = re.compile(rb'\s*(\[\s*)*[{\[]\s*["\[\]{}]')


def read_raw_table(file: "io.BufferedReader[Any]", source: str, settings: ReadSettings) -> raw_table.RawTable:
    with open_content(file, source, settings.sheet) as (content, file_format):
        data = content.read(raw_table.MAX_BYTES + 1)
        raw_table.check_size(source, byte_count=len(data))
        if file_format == "parquet":
            from glnode.series.readers.parquet import read_parquet

            return read_parquet(data, source)
        if file_format == "workbook":
            from glnode.series.readers.workbook import read_workbook

            return read_workbook(data, source, settings)
    data = transcode_to_utf8(data, source, settings.encoding)
    if _JSON_START.match(data, 0, 4096):
        from glnode.series.readers.json_exports import read_json

        return read_json(data.decode(), source, settings)
    return read_delimited(data, source, settings)
