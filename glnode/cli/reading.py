"""The flags of every command that reads a data file."""

from glnode.cli.flag_group import add_flag_group

_FLAGS = {
    "timezone": ("ZONE", "Time zone of times with no offset, such as Europe/Lisbon. UTC by default."),
    "rule": ("sum|mean", "How points inside one step combine: sum (counts, the default) or mean (rates)."),
    "date_order": ("dmy|mdy|ymd", "How to read a date like 03/04/2026."),
    "decimal": ("point|comma", "The decimal mark, for a number like 1,234."),
    "encoding": ("NAME", "Encoding of a file that is not Unicode, such as cp1252."),
    "time_column": ("HEADER", "The column that holds the times."),
    "series_column": ("HEADER", "The columns that name the series, separated by commas."),
    "value_column": ("HEADER", "The one column to read values from."),
    "node": ("NAME", "Read only this node's rows of a file with a node column."),
    "sheet": ("NAME", "The worksheet of a workbook, or the file in a zip archive."),
    "absent_rows": ("gap|zero", "Whether a time with no row was not measured (gap) or had no load (zero)."),
    "repeated_rows": ("last|sum", "How rows with the same series and time combine."),
    "cumulative": ("yes|no", "Whether the values are cumulative counters, whose differences are the load."),
}


reading_flags = add_flag_group("reading", _FLAGS)
