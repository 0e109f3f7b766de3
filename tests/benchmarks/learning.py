"""Learning beside scikit-learn, pgmpy and the chain CRF.

python tests/benchmarks/learning.py [ising] [trees] [rows] [chains]
"""

import itertools
import warnings
from functools import partial

import numpy as np
from harness import best_time, data_folder, header, row, run_parts

import mrf
from mrf.engine.workers import Workers
from mrf.files import read_bytes
from mrf.inference.query import Query
from mrf.learning import GraphCRF, chow_liu, estimate, sparse_graph
from mrf.learning.estimation import table_loss
from mrf.learning.likelihood import observed_counts
from mrf.learning.rows import Rows
from mrf.linear_chain import CRF

SPINS = np.array([-1, 1])


def ising_grid(rows):
    """A 10 x 10 Ising model with couplings of both signs, and exact samples of it."""
    rng = np.random.default_rng(0)
    couplings = rng.uniform(0.2, 0.5, (180, 1, 1)) * rng.choice(SPINS, (180, 1, 1))
    fields = rng.normal(0, 0.3, (10, 10, 1))
    model = mrf.grid_model(fields * SPINS, couplings * np.outer(SPINS, SPINS))
    return model, mrf.sample(model, rows, seed=0)


def edges_of(model):
    return set(map(frozenset, model.to_networkx().edges))


def regressions(data, graph, **settings):
    """Each node's coefficients on its neighbours, by the quicker of one process and several."""
    from joblib import Parallel, delayed
    from sklearn.linear_model import LogisticRegression

    spins = SPINS[data].astype(float)

    def regress(node):
        coefficients, others = np.zeros(len(graph)), sorted(graph[node])
        fitted = LogisticRegression(**settings).fit(spins[:, others], data[:, node])
        coefficients[others] = fitted.coef_[0] / 2
        return coefficients

    def run(jobs):
        return np.array(Parallel(jobs)(map(delayed(regress), graph)))

    timings = [best_time(partial(run, jobs), patience=3) for jobs in (1, -1)]
    seconds, couplings = min(timings, key=lambda timing: timing[0])
    return seconds, (couplings + couplings.T) / 2


def ising():
    grid, data = ising_grid(20_000)
    complete = mrf.FactorGraph([2] * 100)
    complete.add_factors(np.arange(100)[:, None], np.ones((100, 2)))
    complete.add_factors(list(itertools.combinations(range(100), 2)), np.ones((4950, 2, 2)))
    header("graph", "mrf s", "scikit-learn s", "ratio", "agreement")
    for name, model, c2 in (
        ("the grid", grid, 0),
        ("all pairs", complete, 0),
        ("all pairs, L2", complete, 1),
    ):
        ours, result = best_time(partial(estimate, model, data, "pseudolikelihood", c2=c2))
        theirs, couplings = regressions(data, model.to_networkx(), C=1 if c2 else np.inf)
        pairs = [factor for factor in result.model.factors if len(factor.scope) == 2]
        gap = max(abs(SPINS @ f.log_table @ SPINS / 4 - couplings[f.scope]) for f in pairs)
        row(name, ours, theirs, theirs / ours, f"couplings within {gap:.4f}")
    ours, found = best_time(lambda: sparse_graph(data))
    lasso = {"l1_ratio": 1, "solver": "liblinear", "C": 1 / (4.75 * 20_000**0.5 / 2)}
    theirs, couplings = regressions(data, complete.to_networkx(), **lasso)
    chosen = set(map(frozenset, np.argwhere(couplings).tolist()))
    wrong = [len(edges ^ edges_of(grid)) for edges in (edges_of(found), chosen)]
    row("chosen by L1", ours, theirs, theirs / ours, "wrong edges: {} and {}".format(*wrong))


def trees():
    import pandas as pd

    warnings.simplefilter("ignore", FutureWarning)
    from pgmpy.estimators import TreeSearch

    header("variables", "states", "rows", "mrf s", "pgmpy s", "ratio", "same tree")
    for count, states, rows in (100, 2, 20_000), (30, 5, 20_000), (10, 3, 1000):
        rng = np.random.default_rng(0)
        model = mrf.FactorGraph([states] * count)
        edges = [(rng.integers(child), child) for child in range(1, count)]
        model.add_factors(edges, log=rng.normal(size=(count - 1, states, states)))
        frame = pd.DataFrame(mrf.sample(model, rows, seed=0)).add_prefix("v")
        ours, tree = best_time(partial(chow_liu, frame))
        theirs, dag = best_time(lambda f=frame: TreeSearch(f, "v0").estimate(show_progress=False))
        same = edges_of(tree) == set(map(frozenset, dag.edges))
        row(count, states, rows, ours, theirs, theirs / ours, same)


def rows():
    model, data = ising_grid(1_000_000)
    query, sizes = Query.of(model), (1000, 30_000, 1_000_000)
    losses = []
    for size in sizes:
        encoded = Rows.of(query.variables, data[:size])
        counts = observed_counts(query, encoded)
        losses.append(table_loss(query, encoded, counts, "likelihood", Workers(1)))
    # The losses take turns, so that a slow moment of the machine falls on all of them.
    turns = [[best_time(partial(f, query.factors.values))[0] for f in losses] for _ in range(100)]
    header("rows", "whole fit s", "iterations", "ms for the loss and its gradient")
    for size, each in zip(sizes, np.min(turns, axis=0), strict=True):
        seconds, result = best_time(partial(estimate, model, data[:size]))
        row(size, seconds, result.iterations, 1000 * each)


def chunking(count):
    blocks = (
        read_bytes(data_folder() / "conll2000" / "train.txt").decode().strip().split("\n\n")[:count]
    )
    sentences = [[line.split() for line in block.splitlines()] for block in blocks]

    def token(sentence, i):
        near = [j for j in range(i - 2, i + 3) if 0 <= j < len(sentence)]
        return {f"{j - i} {c} {sentence[j][c]}": 1.0 for j in near for c in (0, 1)} | {"bias": 1.0}

    X = [[token(sentence, i) for i in range(len(sentence))] for sentence in sentences]
    return X, [[columns[2] for columns in sentence] for sentence in sentences]


def numbers(count):
    rng = np.random.default_rng(0)
    y = (rng.random((count, 30)) < 0.3).cumsum(axis=1) % 5
    features = rng.normal(0, 0.4, (5, 10))[y] + rng.normal(size=(count, 30, 10))
    X = [[dict(zip("abcdefghij", token, strict=True)) for token in x] for x in features.tolist()]
    return X, y.astype(str).tolist()


def chains():
    from sklearn.feature_extraction import DictVectorizer

    header("data", "trainer", "seconds", "iterations", "objective", "times the CRF's time")
    for name, (X, y) in ("CoNLL-2000", chunking(3000)), ("numbers", numbers(3000)):
        matrix = DictVectorizer(sparse=name != "numbers").fit_transform(itertools.chain(*X))
        starts = np.cumsum([0, *map(len, X)])
        graphs = [(matrix[a:b], mrf.grid_edges([b - a])) for a, b in itertools.pairwise(starts)]
        shuffled = [(features, edges[::-1]) for features, edges in graphs]
        base = None
        for trainer, crf, inputs in [
            ("CRF", CRF(all_possible_states=True, all_possible_transitions=True), X),
            ("GraphCRF", GraphCRF(directed=True), graphs),
            ("GraphCRF, edges in reverse order", GraphCRF(directed=True), shuffled),
        ]:
            seconds, _ = best_time(partial(crf.fit, inputs, y))
            base = base or seconds
            row(name, trainer, seconds, crf.n_iter_, f"{crf.objective_:.2f}", seconds / base)


if __name__ == "__main__":
    run_parts(ising, trees, rows, chains)
