"""Raw traces of any size, made by repeating the public samples."""

import gzip
from pathlib import Path

FULL_TRIPS = 1_710_670
FULL_FUNCTIONS = 46_000  # per day, approximately

_YEAR_S = 365 * 86_400
_SAMPLE_S = 40 * 3600


def write_taxi_trace(data_dir: Path, path: Path, trip_count: int) -> None:
    """Repeat the sample's trips, each repetition 40 hours later, within one year."""
    header, *rows = gzip.decompress((data_dir / "porto/taxi-40h.csv.gz").read_bytes()).splitlines(True)
    parts = [row.split(b",", 6) for row in rows]
    with path.open("wb") as file:
        file.write(header)
        for trip in range(trip_count):
            repetition, row = divmod(trip, len(rows))
            *before, start, after = parts[row]
            start_s = int(start.strip(b'"')) + repetition * _SAMPLE_S % _YEAR_S
            file.write(b",".join([*before, b'"%d"' % start_s, after]))


def write_azure_trace(data_dir: Path, directory: Path, days: int, functions: int) -> list[Path]:
    """Write full days from the sample's eight hours, with new owners in each repetition of its rows."""
    rows = gzip.decompress((data_dir / "azure/invocations-8h.csv.gz").read_bytes()).splitlines()[1:]
    parts = [row.split(b",", 4) for row in rows]
    header = "HashOwner,HashApp,HashFunction,Trigger," + ",".join(map(str, range(1, 1441))) + "\n"
    paths = [directory / f"invocations_per_function_md.anon.d{day + 1:02}.csv" for day in range(days)]
    for path in paths:
        with path.open("wb") as file:
            file.write(header.encode())
            for function in range(functions):
                repetition, row = divmod(function, len(rows))
                owner, *names, calls = parts[row]
                file.write(b",".join([b"%04x" % repetition + owner[4:], *names, calls, calls, calls]) + b"\n")
    return paths
