"""Markov properties. The size is the number of a table's cells, of rows, or of a graph's nodes.

Tables have the nearest power of two. Where a call lists more than it reads, the size bounds that.
"""

import math
from functools import partial

import networkx as nx
import numpy as np

import mrf
from mrf import markov


def ring_table(count, first=(2, 1, 1, 3)):
    states = np.indices([2] * count)
    pairs = 2 * states + np.roll(states, 1, axis=0)
    return np.take(first, pairs[0]) * np.take([2.0, 1, 1, 3], pairs[1:]).prod(axis=0)


def calls(size, folder):
    count = max(4, round(math.log2(size)))
    ring, p, zeros = nx.cycle_graph(count), ring_table(count), ring_table(count, (2, 1, 1, 0))
    few = max(4, round(math.log(size, 3)))
    strip = nx.Graph((i, i + step) for i in range(size - 2) for step in (1, 2))
    middle = [size // 2, size // 2 + 1]
    chain = mrf.FactorGraph([2] * 10)
    chain.add_factors(mrf.grid_edges([10]), [[2, 1], [1, 3]])
    on_rows = partial(markov.check_samples, mrf.sample(chain, size, seed=0), nx.path_graph(10))
    wrong, samples = markov.check(p, nx.path_graph(count)), on_rows()

    def refused():
        try:
            markov.factorize(p, nx.path_graph(count))
        except markov.FactorizationError as error:
            return str(error)

    return {
        "`check`": partial(markov.check, p, ring),
        "`check`, with zeros": partial(markov.check, zeros, ring),
        "`independent`": partial(markov.independent, p, [0], [2], [1, 3]),
        "`factorize`": partial(markov.factorize, p, ring),
        "`factorize`, with zeros": partial(markov.factorize, zeros, ring),
        "`factorize`, to a `FactorizationError`": refused,
        "`canonical_potentials`": partial(markov.canonical_potentials, p),
        "`minimal_graph`": partial(markov.minimal_graph, p),
        "`minimal_graph`, with zeros": partial(markov.minimal_graph, zeros),
        "`is_perfect_map` (cells in all marginals)": partial(
            markov.is_perfect_map, ring_table(few), nx.cycle_graph(few)
        ),
        "`check_samples`, 10 variables": on_rows,
        "printing a `Report`: `Verdict`, `Witness`, `Independence`": partial(str, wrong),
        "printing a `SampleReport`: `GTest`": partial(str, samples),
        "`separated`, far apart": partial(markov.separated, strip, [0], [size - 1], middle),
        "`markov_blanket` of a third": partial(markov.markov_blanket, strip, range(0, size, 3)),
        "`cliques`": partial(markov.cliques, strip),
        "`maximal_cliques`": partial(markov.maximal_cliques, strip),
        "`pairwise_statements` (names listed)": partial(
            markov.pairwise_statements, nx.cycle_graph(round((2 * size) ** (1 / 3)))
        ),
        "`local_statements` (names listed)": partial(
            markov.local_statements, nx.cycle_graph(math.isqrt(size))
        ),
        "`global_statements` (names listed)": partial(
            markov.global_statements, nx.cycle_graph(few + 1)
        ),
    }
