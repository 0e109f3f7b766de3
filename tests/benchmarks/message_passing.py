"""Belief propagation beside PGMax, Gibbs sampling beside dwave-samplers, and "auto" on wide models.

PGMax needs an environment of its own (pgmax, jax 0.4.30, numpy 1.26). Set PGMAX_PYTHON to that
environment's interpreter.
"""

import json
import os
import subprocess
import sys
import tempfile
import warnings
from functools import partial
from pathlib import Path

import numpy as np
from harness import best_time, data_folder, header, in_child, peak_memory, row, run_parts

import mrf

warnings.simplefilter("ignore", mrf.ConvergenceWarning)

GRIDS = {"Ising": (500, 2), "Potts": (100, 16), "dense": (100, 16)}  # side, states


def grid_problem(kind, side=None):
    """The log unaries, the edges, and the potential with its dense tables."""
    side, states = side or GRIDS[kind][0], GRIDS[kind][1]
    rng, edges = np.random.default_rng(0), mrf.grid_edges((side, side))
    unary = rng.normal(size=(side * side, states))
    if kind == "Potts":
        return unary, edges, mrf.Potts(1.0), np.eye(states)
    if kind == "Ising":
        tables = rng.normal(0, 0.5, (len(edges), 1, 1)) * [[1, -1], [-1, 1]]
    else:
        tables = rng.normal(size=(len(edges), states, states))
    return unary, edges, tables, tables


def propagate(kind, side=None):
    """The times of a first and of a repeated `infer`, the memory up to the first, the marginals."""
    unary, _, potential, _ = grid_problem(kind, side)
    side = int(len(unary) ** 0.5)
    method = mrf.LoopyBP(damping=0.5, max_iterations=100, tolerance=0)

    def begin():
        model = mrf.grid_model(unary.reshape(side, side, -1), potential)
        infer = partial(mrf.infer, model, method=method)
        return infer, best_time(infer, 1)[0]

    memory, (infer, first) = peak_memory(begin)
    seconds, marginals = best_time(lambda: infer().marginals, 3, 10)
    return first, seconds, memory, marginals


def pgmax():
    if not os.environ.get("PGMAX_PYTHON"):
        sys.exit("Set PGMAX_PYTHON to a Python interpreter that has PGMax.")
    header("grid", "mrf, s", "PGMax, s", "ratio", "mrf, MB", "PGMax, MB", "largest difference")
    for kind in GRIDS:
        _, seconds, memory, marginals = in_child(propagate, kind)
        unary, edges, _, tables = grid_problem(kind)
        with tempfile.TemporaryDirectory() as folder:
            files = [Path(folder, name) for name in ("problem.npz", "answer.npz")]
            np.savez(files[0], unary=unary, edges=edges, tables=tables)
            script = Path(__file__).with_name("pgmax_peer.py")
            subprocess.run([os.environ["PGMAX_PYTHON"], script, *files], check=True)
            peer = dict(np.load(files[1]))
        times = seconds, float(peer["seconds"]), float(peer["seconds"] / seconds)
        difference = float(abs(peer["marginals"] - marginals).max())
        row(kind, *times, memory // 10**6, peer["memory"] // 10**6, difference)


def scaling():
    """A first call also pays for memory that the process has not touched before."""
    header("side", "ns per variable and iteration", "in the first call", "bytes per variable")
    for side in (250, 500, 1000, 2000):
        first, seconds, memory, _ = in_child(propagate, "Ising", side)
        row(side, 1e7 * seconds / side**2, 1e7 * first / side**2, memory // side**2)


def gibbs():
    from dimod import BinaryQuadraticModel
    from dwave.samplers import SimulatedAnnealingSampler

    header("side", "mrf, M updates/s", "dwave, M updates/s", "ratio", "mean spin", "dwave's")
    for side, sweeps in ((30, 25_000), (100, 2500), (500, 500)):
        rng, edges = np.random.default_rng(0), mrf.grid_edges((side, side))
        fields, couplings = rng.normal(0.1, 0.3, side * side), rng.normal(0.1, 0.3, len(edges))
        model = mrf.grid_model(fields.reshape(side, side, 1) * [-1, 1], mrf.Potts(2 * couplings))
        method = mrf.Gibbs(sweeps=sweeps, burn_in=0, chains=4)
        ours, posterior = best_time(partial(mrf.infer, model, method=method, seed=0), 3)
        spins = BinaryQuadraticModel.from_numpy_vectors(-fields, (*edges.T, -couplings), 0, "SPIN")
        schedule = {"beta_schedule_type": "custom", "beta_schedule": np.ones(sweeps)}
        anneal = partial(SimulatedAnnealingSampler().sample, spins, num_reads=4, seed=0, **schedule)
        theirs, found = best_time(anneal, 1)
        millions = 4e-6 * sweeps * side**2
        means = float((posterior.marginals @ [-1, 1]).mean()), float(found.record.sample.mean())
        row(side, millions / ours, millions / theirs, theirs / ours, *means)


def wide(memory_limit=2**32):
    """Errors against the published answers: of log Z, and the mean total variation distance."""
    header("model", "method", "s", "log Z", "BP's", "marginals", "BP's", "bounds less log Z")
    errors = []
    for path in sorted((data_folder() / "uai").glob("*.json")):
        answer = json.loads(path.read_text())
        if "log_z" in answer:
            continue
        model = mrf.io.read_model(path.with_suffix(".uai"))
        evidence = mrf.io.read_evidence(path.with_suffix(".uai.evid"))
        options = {"method": "auto", "time_limit": 10, "memory_limit": memory_limit, "seed": 0}
        seconds, auto = best_time(partial(mrf.infer, model, evidence, **options), 1)
        both, log_z = (auto, mrf.infer(model, evidence, method="bp")), answer["published_log_z"]
        errors.append([abs(p.log_z - log_z) for p in both] + [_distance(p, answer) for p in both])
        bounds = " to ".join(f"{bound - log_z:+.2g}" for bound in auto.log_z_bounds)
        row(path.stem, auto.method, seconds, *errors[-1], bounds)
    row("median", "", "", *np.nanmedian(errors, axis=0), "")


def wide_in_16_mib():
    wide(2**24)


def _distance(posterior, answer):
    rows = enumerate(answer.get("published_marginals", []))
    distances = [abs(posterior.marginal(v) - published).sum() / 2 for v, published in rows]
    return float(np.mean(distances)) if distances else np.nan


if __name__ == "__main__":
    run_parts(pgmax, scaling, gibbs, wide, wide_in_16_mib)
