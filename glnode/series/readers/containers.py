"""Detect a file's type from its content, and decompress, unzip and decode it."""

import bz2
import gzip
import io
import json
import lzma
import zipfile
import zlib
from collections.abc import Callable, Iterator, Sequence
from contextlib import ExitStack, contextmanager
from pathlib import PurePosixPath
from typing import IO, Any, Literal, TextIO

import puremagic
import pyarrow as pa

from glnode.common.errors import InputError
from glnode.series.observations import quote_text
from glnode.series.readers.raw_table import format_names

Format = Literal["text", "parquet", "workbook"]

_DECOMPRESSORS: dict[str, Callable[[IO[bytes]], Any]] = {
    ".gz": gzip.open,
    ".bz2": bz2.open,
    ".xz": lzma.open,
    ".zst": lambda file: pa.CompressedInputStream(file, "zstd"),
}
_ZIP, _OLE = ".xlsx", ".doc"  # every zip or OLE container has the signature of these extensions
_UNSUPPORTED = {".pdf", ".png", ".7z", ".rar", ".sqlite"}
_WORKBOOK_MEMBERS = {"xl/workbook.xml", "xl/workbook.bin", "content.xml"}
_DATA_SUFFIXES = {".csv", ".tsv", ".json", ".jsonl", ".parquet", ".xlsx", ".xls", ".ods", ".gz"}
_MAX_NESTING = 3


@contextmanager
def open_content(
    file: "io.BufferedReader[Any]", source: str, member: str | None = None
) -> Iterator[tuple["io.BufferedReader[Any]", Format]]:
    """Yield the decompressed content and its format. A read error in the body becomes an InputError."""
    container = ""
    try:
        with ExitStack() as stack:
            for _ in range(_MAX_NESTING + 1):
                extensions = _detect_extensions(head := file.peek(32)[:32])
                if compression := next(iter(extensions & _DECOMPRESSORS.keys()), None):
                    container = "gzip" if compression == ".gz" else compression[1:]
                    stream = _DECOMPRESSORS[compression](file)
                elif _ZIP in extensions:
                    container = "zip"
                    file = file if file.seekable() else io.BufferedReader(io.BytesIO(file.read()))
                    archive = stack.enter_context(zipfile.ZipFile(file))
                    if _WORKBOOK_MEMBERS.intersection(archive.namelist()):
                        file.seek(0)
                        yield file, "workbook"
                        return
                    stream = _open_member(archive, source, member)
                elif unsupported := extensions & _UNSUPPORTED:
                    raise InputError(f"{source} is a {min(unsupported)} file. Export or extract it as CSV.")
                else:
                    is_parquet = head.startswith(b"PAR1")
                    yield file, "parquet" if is_parquet else "workbook" if _OLE in extensions else "text"
                    return
                file = stack.enter_context(io.BufferedReader(stream))
            raise InputError(f"{source} is compressed more than {_MAX_NESTING} times. Extract it first.")
    except (EOFError, OSError, zlib.error, lzma.LZMAError, zipfile.BadZipFile, NotImplementedError):
        if not container:
            raise
        raise InputError(
            f"{source} is a damaged or incomplete {container} file. Copy or export it again."
        ) from None


def transcode_to_utf8(data: bytes, source: str, encoding: str | None) -> bytes:
    """Convert text in `encoding`, or in the Unicode encoding that its first bytes indicate."""
    detected = encoding or json.detect_encoding(data)
    if detected == "utf-8" and data.isascii():
        return data
    with _report_encoding_error(source, encoding):
        return data.decode(detected).encode(errors="replace")


@contextmanager
def open_text(file: "io.BufferedReader[Any]", source: str, encoding: str | None = None) -> Iterator[TextIO]:
    """Yield the text of a file that may be compressed or zipped, for reading in blocks."""
    with open_content(file, source) as (content, file_format), _report_encoding_error(source, encoding):
        if file_format != "text":
            raise InputError(f"{source} is a {file_format} file. Save it as CSV, which may be compressed.")
        yield io.TextIOWrapper(content, encoding or json.detect_encoding(content.peek(4)[:4]))


@contextmanager
def _report_encoding_error(source: str, encoding: str | None) -> Iterator[None]:
    try:
        yield
    except UnicodeError:
        raise InputError(
            f"{source} is not {encoding or 'UTF-8'} text. "
            "Save it as UTF-8, or pass --encoding, such as cp1252."
        ) from None


def select_part(names: Sequence[str], candidates: Sequence[str], requested: str | None, source: str) -> str:
    """Return the worksheet or zip member `requested` among `names`, or else the only one of `candidates`."""
    if requested is not None:
        for name in names:
            if requested.casefold() in (name.casefold(), PurePosixPath(name).name.casefold()):
                return name
        raise InputError(
            f"{source} has no {quote_text(requested)} for --sheet. It has {format_names(names, 8)}."
        )
    if not candidates:
        raise InputError(f"{source} is empty.")
    if len(candidates) > 1:
        raise InputError(f"{source} has several tables: {format_names(candidates, 8)}. Pass one as --sheet.")
    return candidates[0]


def _detect_extensions(head: bytes) -> set[str]:
    try:
        return {match.extension for match in puremagic.magic_string(head)}
    except (puremagic.PureError, ValueError):  # no known signature, or no bytes
        return set()


def _open_member(archive: zipfile.ZipFile, source: str, member: str | None) -> IO[bytes]:
    names = [
        entry.filename
        for entry in archive.infolist()
        if not entry.is_dir() and not PurePosixPath(entry.filename).name.startswith(".")  # macOS metadata
    ]
    data_names = [name for name in names if PurePosixPath(name).suffix.lower() in _DATA_SUFFIXES]
    # With one member, `member` names a worksheet inside it.
    name = select_part(names, data_names or names, member if len(names) > 1 else None, source)
    if archive.getinfo(name).flag_bits & 1:
        raise InputError(f"{source} is protected by a password. Extract it first.")
    try:
        return archive.open(name)
    except ValueError as error:  # a negative offset or an undecodable name
        raise zipfile.BadZipFile from error
