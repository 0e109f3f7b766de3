"""Whole processes on tiny inputs, where imports are most of the time."""

import subprocess
import sys
import tempfile
from functools import partial
from pathlib import Path

from calls.models import named_chain
from harness import best_time, header, row

import mrf

ENTITIES = Path(__file__).parents[2] / "examples/data/entities.conll"


def start_up():
    header("a whole process, on a tiny input", "ms")
    with tempfile.TemporaryDirectory() as folder:
        mrf.io.write_model(named_chain(10), f"{folder}/m.uai")
        Path(folder, "t.csv").write_text("a,b,count\n0,0,50\n0,1,50\n1,0,50\n1,1,50\n")
        Path(folder, "t.txt").write_text("Max Born lived in Berlin.\n")
        Path(folder, "c.conll").write_bytes(ENTITIES.read_bytes())
        run = partial(subprocess.run, cwd=folder, check=True, capture_output=True)
        for code in ("pass", "import mrf", "import numpy"):
            row(
                f"`python -c '{code}'`",
                round(1e3 * best_time(partial(run, [sys.executable, "-c", code]))[0]),
            )
        for line in [
            "--help",
            "infer m.uai",
            "info m.uai",
            "check t.csv a-b",
            "fit t.csv -o m.mrf",
            "train c.conll -o m.crf",
            "tag m.crf t.txt",
            "eval m.crf c.conll",
        ]:
            command = [sys.executable, "-m", "mrf", *line.split()]
            row(f"`mrf {line.split()[0]}`", round(1e3 * best_time(partial(run, command))[0]))


if __name__ == "__main__":
    start_up()
