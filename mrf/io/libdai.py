"""Models in libDAI's .fg format, where the first variable changes fastest and zeros go unlisted."""

from __future__ import annotations

import math

import numpy as np

from mrf.engine.factors import Floats
from mrf.files import StrPath, writing
from mrf.io.tokens import Tokens, as_weights
from mrf.model.factor_graph import FactorGraph
from mrf.model.variables import MOST_STATES

_MOST_AXES = 32


def read_libdai(path: StrPath) -> FactorGraph:
    """The variables are named by their labels, in increasing order."""
    tokens = Tokens(path)
    counts: dict[int, int] = {}
    factors: list[tuple[tuple[int, ...], Floats]] = []
    entries = 0
    for factor in range(tokens.count("the number of factors")):
        scope, shape = _read_scope(tokens, factor, counts)
        entries += math.prod(shape)
        tokens.check_unlisted(entries)
        logs = np.full(math.prod(shape), -np.inf)
        listed = tokens.count("the number of listed entries", logs.size)
        places, weights = tokens.columns(listed, 2, f"numbers for factor {factor}")
        logs[tokens.whole(places, "an entry's index", 0, logs.size - 1)] = tokens.logs(weights)
        factors.append((scope, logs.reshape(shape, order="F")))
    tokens.finish()
    model = FactorGraph(dict(sorted(counts.items())))
    for scope, logs in factors:
        model.add_factor(scope, log=logs)
    return model


def _read_scope(
    tokens: Tokens, factor: int, counts: dict[int, int]
) -> tuple[tuple[int, ...], list[int]]:
    arity = tokens.count(f"the number of variables of factor {factor}", _MOST_AXES)
    scope = tuple(tokens.count("a variable's label") for _ in range(arity))
    if len(set(scope)) < arity:
        raise tokens.error(tokens.position - 1, f"factor {factor} has a variable twice")
    shape = tokens.whole(tokens.take(arity, "numbers of states"), "a number of states", 1).tolist()
    for label, count in zip(scope, shape, strict=True):
        if counts.setdefault(label, count) != count:
            cause = f"variable {label} has {count} states here, and {counts[label]} earlier"
            raise tokens.error(tokens.position - 1, cause)
    return scope, shape


def write_libdai(model: FactorGraph, path: StrPath) -> None:
    """Names that are increasing natural numbers become the labels; otherwise positions do."""
    labels = list(model.variables)
    if not all(type(n) is int and 0 <= n <= MOST_STATES for n in labels) or labels != sorted(
        labels
    ):
        labels = list(range(len(labels)))
    factors = as_weights(model.snapshot()[1].dense())
    unused = np.setdiff1d(np.arange(len(labels)), factors.scope_variables).tolist()

    def block(scope: list[int], weights: Floats) -> bytes:
        listed = [f"{i} {w!r}" for i, w in enumerate(weights.ravel(order="F").tolist()) if w]
        names, shape = " ".join(str(labels[v]) for v in scope), " ".join(map(str, weights.shape))
        return "\n".join(
            ["", str(len(scope)), names, shape, str(len(listed)), *listed, ""]
        ).encode()

    with writing(path) as file:
        file.write(b"%d\n" % (factors.factor_count + len(unused)))
        for factor in range(factors.factor_count):
            file.write(block(factors.scope(factor).tolist(), factors.log_table(factor)))
        for variable in unused:  # the format has no list of variables
            file.write(block([variable], np.ones(factors.cardinalities[variable])))
