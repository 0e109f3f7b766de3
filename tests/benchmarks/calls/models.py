"""Models and exact answers. The size is the number of variables."""

from functools import partial

import numpy as np

import mrf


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
    return {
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
