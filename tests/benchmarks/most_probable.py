"""The most probable assignment beside PyMaxflow, gco and toulbar2, with model building counted.

The part `uai` takes minutes; MRF_MODELS, a glob such as "linkage_*", runs a piece of it.
"""

import os
import time

import numpy as np
from harness import best_time, data_folder, header, in_child, row, run_parts

import mrf

SECONDS = 10


def image(name):
    arrays = np.load(data_folder() / "grids" / f"{name}.npz")
    return arrays["unary"], int(arrays["potts_weight"])


def energy(unary, weight, labels):
    labels = labels.reshape(unary.shape[:-1]).astype(int)
    borders = sum(np.count_nonzero(np.diff(labels, axis=axis)) for axis in range(labels.ndim))
    return int(np.take_along_axis(unary, labels[..., None], -1).sum()) + weight * borders


def by_mrf(unary, weight, **options):
    return mrf.most_probable(mrf.grid_model(-unary, mrf.Potts(weight)), **options).states


def by_maxflow_cut(unary, weight):
    import maxflow

    cells, axes = unary[..., 0].size, unary.ndim - 1
    graph = maxflow.Graph[int](cells, axes * cells)
    nodes = graph.add_grid_nodes(unary.shape[:-1])
    graph.add_grid_edges(nodes, weight, maxflow.vonNeumann_structure(axes, True), symmetric=True)
    graph.add_grid_tedges(nodes, unary[..., 1], unary[..., 0])
    graph.maxflow()
    return graph.get_grid_segments(nodes)


def by_maxflow_expansion(unary, weight):
    from maxflow.fastmin import aexpansion_grid

    return aexpansion_grid(unary.astype(float), potts_table(unary, weight).astype(float))


def by_gco(unary, weight):
    import gco

    return gco.cut_grid_graph_simple(unary.astype(np.int32), potts_table(unary, weight))


def potts_table(unary, weight):
    return weight * (1 - np.eye(unary.shape[-1], dtype=np.int32))


def compare(name, unary, weight, solvers, repeats):
    header(name, "seconds", "times mrf's", "energy")
    ours = None
    for label, solver in solvers.items():
        seconds, labels = best_time(lambda solver=solver: solver(unary, weight), repeats)
        ours = ours or seconds
        row(label, seconds, seconds / ours, energy(unary, weight, labels))


CUTS = {"mrf": by_mrf, "PyMaxflow": by_maxflow_cut}


def segment():
    compare("segment", *image("segment"), CUTS, repeats=30)


def blobs():
    """Made-up noisy blobs, from a photograph's size to a volume."""
    from scipy.ndimage import gaussian_filter

    rng = np.random.default_rng(0)
    for shape, weight in [((600, 700), 100), ((600, 700), 500), ((64, 64, 64), 40)]:
        seen = (gaussian_filter(rng.normal(size=shape), 8) > 0) + 0.7 * rng.normal(size=shape)
        unary = (100 * (seen[..., None] - [0, 1]) ** 2).astype(np.int32)
        compare(f"{shape}, weight {weight}", unary, weight, CUTS, repeats=5)


def denoise():
    solvers = {
        "mrf": lambda unary, weight: by_mrf(unary, weight, method="expansion"),
        "PyMaxflow": by_maxflow_expansion,
        "gco": by_gco,
    }
    compare("denoise", *image("denoise"), solvers, repeats=2)


def by_toulbar2(path, evidence):
    """Its states, whether it proved them best, and its seconds."""
    import pytoulbar2

    start, problem = time.perf_counter(), pytoulbar2.CFN(resolution=7)
    problem.Read(str(path))
    for variable, state in evidence.items():
        problem.Assign(variable, state)
    busy = time.process_time()
    states = problem.Solve(timeLimit=SECONDS)[0]
    # Its limit counts processor time, and it returns in the same way with and without a proof.
    return states, time.process_time() - busy < 0.98 * SECONDS, time.perf_counter() - start


def uai():
    header("model", "mrf", "proven", "seconds", "toulbar2", "proven", "seconds")
    tallies = []
    for path in sorted(data_folder().glob(f"uai/{os.environ.get('MRF_MODELS', '*')}.uai")):
        evidence_path = path.with_suffix(".uai.evid")
        evidence = mrf.io.read_evidence(evidence_path) if evidence_path.exists() else {}
        start = time.perf_counter()
        model = mrf.io.read_model(path)
        best = mrf.most_probable(model, evidence, method="auto", time_limit=SECONDS)
        seconds = time.perf_counter() - start
        answer = in_child(by_toulbar2, path, evidence, timeout=3 * SECONDS)
        states, proven, peer_seconds = answer or ([], False, np.inf)
        assert not states or all(states[variable] == state for variable, state in evidence.items())
        peer_score = model.log_score(np.array(states)) if states else -np.inf
        ours, theirs = f"{best.log_score:.4f}", f"{peer_score:.4f}"
        row(path.stem, ours, best.optimal, seconds, theirs, proven, peer_seconds)
        tallies.append((best.log_score >= peer_score - 1e-6, best.optimal, proven))
    as_good, ours, theirs = np.sum(tallies, axis=0)
    print(f"\nAt least as good on {as_good} of {len(tallies)}; proven {ours} against {theirs}.")


if __name__ == "__main__":
    run_parts(segment, blobs, denoise, uai)
