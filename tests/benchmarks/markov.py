"""The Markov properties, against testing each statement in turn in plain NumPy."""

import subprocess
import sys
import tempfile
from functools import partial
from itertools import product
from pathlib import Path

import networkx as nx
import numpy as np
from harness import best_time, header, peak_memory, row, run_parts

import mrf
from mrf import markov
from mrf.io.observations import read_observations


def random_field(graph, zeros=False, scale=0.5):
    rng = np.random.default_rng(0)
    model = mrf.FactorGraph([2] * len(graph))
    for index, edge in enumerate(graph.edges):
        logs = scale * rng.normal(size=(2, 2))
        logs[1, 1] -= np.inf if zeros and index % 4 == 0 else 0
        model.add_factor(edge, log=logs)
    return model


def table_of(model):
    logs = np.zeros(model.cardinalities)
    for factor in model.factors:
        logs += factor.aligned(model.variables)
    return np.exp(logs - mrf.log_partition(model))


def graphs(size):
    yield "cycle", nx.cycle_graph(size)
    yield "random", nx.gnm_random_graph(size, 2 * size, seed=1)


def holds_in_numpy(p, statement):
    others = set(range(p.ndim)).difference(statement.a, statement.b, statement.given)
    p = p.sum(tuple(others), keepdims=True) if others else p
    with_a, with_b = p.sum(statement.b, keepdims=True), p.sum(statement.a, keepdims=True)
    joint = p * with_a.sum(statement.a, keepdims=True)
    return (np.abs(joint - with_a * with_b) <= 1e-9 * joint).all()


def all_hold_in_numpy(p, statements):
    return all(holds_in_numpy(p, statement) for statement in statements)


def compare(size, zeros, *baselines):
    """NumPy tests one property, and `check` all four. A baseline is a name and its statements."""
    header("variables", "graph", "NumPy tests", "statements", "NumPy, s", "check, s", "ratio")
    for name, graph in graphs(size):
        p = table_of(random_field(graph, zeros))
        ours, report = best_time(partial(markov.check, p, graph), 50, 1.0)
        assert report
        for baseline, list_statements in baselines:
            statements = list(list_statements(graph))
            theirs, holds = best_time(partial(all_hold_in_numpy, p, statements))
            assert holds
            row(size, name, baseline, len(statements), theirs, ours, theirs / ours)


def every_separation(graph):
    """All (A, B, S) in which S separates A from B, each once."""
    for roles in product(range(4), repeat=len(graph)):
        a, b, given = (tuple(n for n in graph if roles[n] == role) for role in range(3))
        if a and a < b:
            reached = list(a)
            for node in reached:
                reached += [n for n in graph.adj[node] if n not in given and n not in reached]
            if set(reached).isdisjoint(b):
                yield markov.Independence(a, b, given)


def positive():
    compare(20, False, ("pairs", markov.pairwise_statements))


def zeros():
    compare(
        9, True, ("every separation", every_separation), ("components", markov.global_statements)
    )


def large():
    header("variables", "zeros", "graph", "check, s", "memory, MB")
    for size, has_zeros, edges in [(24, False, 48), (14, True, 28), (18, True, 36)]:
        graph = nx.gnm_random_graph(size, edges, seed=1)
        model = random_field(graph, has_zeros)
        seconds, (memory, report) = best_time(
            lambda m=model, g=graph: peak_memory(lambda: markov.check(m, g)), 1
        )
        assert report
        row(size, has_zeros, f"{edges} edges", seconds, round(memory / 1e6))


def data():
    import pandas as pd

    graph = nx.path_graph(10)
    rows = mrf.sample(random_field(graph), 1_000_000, seed=0)
    edges = "-".join(map(str, graph))
    header("a million rows of 10 variables", "seconds")
    with tempfile.TemporaryDirectory() as folder:
        path = Path(folder, "rows.csv")
        lines = (",".join(cells) for cells in np.array(["no", "yes"])[rows].tolist())
        path.write_text("\n".join([edges.replace("-", ","), *lines]))
        row("pandas.read_csv", best_time(lambda: pd.read_csv(path, dtype="category"), 3)[0])
        seconds, read = best_time(lambda: read_observations(path, edges), 3)
        assert np.array_equal(read.states, rows)
        row("read_observations", seconds)
        row("check_samples", best_time(lambda: markov.check_samples(rows, graph), 3)[0])
        command = [sys.executable, "-m", "mrf", "check", path, edges]
        row("mrf check", best_time(lambda: subprocess.run(command, capture_output=True), 1)[0])


if __name__ == "__main__":
    run_parts(positive, zeros, large, data)
