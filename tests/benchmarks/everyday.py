"""Everyday calls that have no peer, at two sizes, to show that they are quick and linear."""

import subprocess
import sys
import tempfile
from functools import partial
from pathlib import Path

import numpy as np
from harness import best_time, header, row, run_parts

import mrf

ENTITIES = Path(__file__).parents[2] / "examples/data/entities.conll"


def named_chain(size):
    names, table = [f"v{i}" for i in range(size)], np.array([[2.0, 1], [1, 3]])
    model = mrf.FactorGraph({name: ["no", "yes"] for name in names})
    for i in range(size - 1):
        model.add_factor((names[i], names[i + 1]), table)
    model.snapshot()
    return model


def many_shapes(size):
    rng = np.random.default_rng(0)
    model = mrf.FactorGraph(rng.integers(2, 12, size))
    for child in range(1, size):
        scope = [int(rng.integers(child)), child]
        model.add_factor(scope, rng.random(model.cardinalities[scope]))
    return model


def hub(size):
    model = mrf.FactorGraph(np.full(size, 2))
    model.add_factors([(0, leaf) for leaf in range(1, size)], [[2, 1], [1, 3]])
    return model


def calls(size, folder):
    model = named_chain(size)
    names, posterior = model.variables, mrf.infer(model)
    found = {
        "`add_factor` in a loop, with string names": partial(named_chain, size),
        "`infer`": partial(mrf.infer, model),
        "`infer`, evidence on half": partial(mrf.infer, model, dict.fromkeys(names[::2], "no")),
        "`infer`, 100 table shapes": partial(mrf.infer, many_shapes(size)),
        "`infer`, a hub": partial(mrf.infer, hub(size)),
        "each `marginal` by name": lambda: list(map(posterior.marginal, names)),
        "each edge's `marginal`": lambda: list(map(mrf.infer(model).marginal, names, names[1:])),
        "`top_k`, 10": partial(mrf.top_k, model, 10),
        "`sample`, 100": partial(mrf.sample, model, 100),
        "`MarkovRandomField.from_factor_graph`": partial(
            mrf.MarkovRandomField.from_factor_graph, model
        ),
    }
    for suffix in ("mrf", "uai", "fg"):
        found[f"writing `.{suffix}`"] = partial(
            mrf.io.write_model, model, f"{folder}/{size}.{suffix}"
        )
        found[f"reading `.{suffix}`"] = partial(mrf.io.read_model, f"{folder}/{size}.{suffix}")
    return found


def models():
    header("call", "10,000 variables, ms", "100,000, ms")
    with tempfile.TemporaryDirectory() as folder:
        small, large = calls(10_000, folder), calls(100_000, folder)
        for name in small:
            row(name, *(round(1e3 * best_time(c[name], 3, 0.5)[0]) for c in (small, large)))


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
    run_parts(models, start_up)
