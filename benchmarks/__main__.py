"""Run the `bench_*` modules and print one Markdown table. Each has `run(data_dir) -> Iterable[Row]`."""

import argparse
import importlib
import os
from pathlib import Path

from benchmarks.measure import Row

SUITES = sorted(path.stem.removeprefix("bench_") for path in Path(__file__).parent.glob("bench_*.py"))


def format_value(value: float, unit: str) -> str:
    return f"{value:,.0f} {unit}" if value >= 100 else f"{value:.3g} {unit}"


def format_row(row: Row) -> str:
    cells = [row.feature, row.interface, row.input, format_value(row.value, row.unit), "", ""]
    if row.baseline_value is not None:
        cells[4:] = f"{row.baseline}: {format_value(row.baseline_value, row.unit)}", f"{row.advantage:.2f}x"
    return f"| {' | '.join(cells)} |"


def main() -> None:
    parser = argparse.ArgumentParser(prog="python -m benchmarks", description=__doc__)
    parser.add_argument("suites", nargs="*", help=f"any of {', '.join(SUITES)}; all by default")
    parser.add_argument("--data", type=Path, help="the public data sets; rows that need them are left out")
    arguments = parser.parse_args()
    if unknown := set(arguments.suites) - set(SUITES):
        parser.error(f"no such suite: {', '.join(sorted(unknown))}")
    os.environ["OMP_NUM_THREADS"] = "1"
    print("| Feature | Interface | Input | glnode | Baseline | Advantage |\n|---|---|---|---|---|---|")
    for suite in arguments.suites or SUITES:
        for row in importlib.import_module(f"benchmarks.bench_{suite}").run(arguments.data):
            print(format_row(row), flush=True)


if __name__ == "__main__":
    main()
