"""Every public call at three sizes, to show that it is quick and linear.

Each module in `calls/` is an area. Its `calls(size, folder)` makes the inputs and returns the calls
by name, in an order in which they can run. Name an area, and then any text that picks rows.
"""

import importlib
import sys
import tempfile
import warnings
from pathlib import Path

from harness import best_time, header, row

import mrf

SIZES = (10, 10_000, 100_000)
AREAS = sorted(path.stem for path in Path(__file__).with_name("calls").glob("*.py"))


def time_area(area, *picks):
    module = importlib.import_module(f"calls.{area}")
    times = {}
    for size in SIZES:
        with tempfile.TemporaryDirectory() as folder:
            for name, call in module.calls(size, Path(folder)).items():
                if not picks or any(pick in name for pick in picks):
                    times.setdefault(name, []).append(1e3 * best_time(call, 3, 0.5)[0])
    header(area, *(f"{size:,}: ms" for size in SIZES))
    for name, cells in times.items():
        row(name, *(round(cell) if cell >= 100 else cell for cell in cells))


if __name__ == "__main__":
    warnings.simplefilter("ignore", mrf.ConvergenceWarning)  # many rows do a fixed amount of work
    for area in sys.argv[1:2] or AREAS:
        time_area(area, *sys.argv[2:])
