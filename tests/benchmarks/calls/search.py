"""The most probable assignment of wide models. The size is the number of variables."""

import math
from functools import partial

import numpy as np

import mrf


def grid(size, states, strength):
    rows = math.isqrt(size)
    shape, rng = (rows, size // rows), np.random.default_rng(0)
    strengths = strength(rng, len(mrf.grid_edges(shape)))
    return mrf.grid_model(rng.normal(size=(*shape, states)), mrf.Potts(strengths))


def sparse_graph(size):
    rng, model = np.random.default_rng(0), mrf.FactorGraph(np.full(size, 2))
    pairs = rng.integers(size, size=(3 * size, 2))
    model.add_factors(np.arange(size)[:, None], log=rng.normal(size=(size, 2)))
    model.add_factors(pairs[pairs[:, 0] != pairs[:, 1]], mrf.Potts(0.4))
    return model


def solve(model, method="exact", **limits):
    return mrf.most_probable(model, method=method, **limits)


def calls(size, folder):
    binary, labels = (grid(size, states, np.random.Generator.random) for states in (2, 5))
    glass = grid(size, 2, np.random.Generator.standard_normal)
    return {
        "`GraphCut`, a grid": partial(solve, binary, mrf.GraphCut()),
        "`GraphCut`, a random graph": partial(solve, sparse_graph(size), mrf.GraphCut()),
        "`Expansion`, 5 states": partial(solve, labels, mrf.Expansion()),
        "`DualAscent`, 5 states": partial(solve, labels, mrf.DualAscent()),
        "`LocalSearch`, a spin glass": partial(solve, glass, mrf.LocalSearch()),
        "`most_probable`, 5 states, with a proof": partial(solve, labels),
        "`most_probable` by `Auto`, a spin glass, limit 200 ms": partial(
            solve, glass, mrf.Auto(), time_limit=0.2
        ),
    }
