"""Whether a distribution with zeros is a product over cliques.

It is exactly when (a) every zero cell projects onto a zero of some clique's marginal, and (b) on
the other cells, log p is a sum of functions of the cliques. The second is a linear system. Fitting
p itself would prove nothing, since a limit of products need not be one.
"""

from __future__ import annotations

import math

import numpy as np

from mrf.engine.factors import Floats, Ints, starts_of
from mrf.errors import IntractableError
from mrf.markov.joint import Joint
from mrf.markov.structure import Structure
from mrf.markov.verdicts import Verdict, Witness, event, told_apart
from mrf.model.factor import log_sum

MOST_PROJECTIONS = 2**26  # cells times maximal cliques
_OUT_OF_ITERATIONS = 7  # a status of SciPy's lsqr


def fit_support(joint: Joint, structure: Structure) -> tuple[Verdict, list[Floats]]:
    """The verdict and, if it holds, a log potential for each maximal clique."""
    cliques, logs = structure.cliques(), joint.logs.ravel()
    shapes = [[joint.logs.shape[axis] for axis in clique] for clique in cliques]
    starts = starts_of(np.array([math.prod(shape) for shape in shapes]))
    entries = _projections(joint.logs.shape, cliques) + starts[:-1].astype(np.int32)
    possible = logs > -np.inf
    support = entries[possible]
    uses = np.bincount(support.ravel(), minlength=starts[-1])

    zeros = np.flatnonzero(~possible)
    unexplained = zeros[(uses > 0)[entries[zeros]].all(axis=1)]
    if unexplained.size:
        cell = int(unexplained[0])
        smallest = min(float(log_sum(logs[column == column[cell]], None)) for column in entries.T)
        reason = "no clique rules it out: each clique's part of it has probability at least"
        return Verdict(1.0, _witness(joint, structure, cell, smallest, reason)), []

    potentials = _least_squares(support, uses, logs[possible])
    fitted = potentials[support].sum(axis=1)
    gaps = np.abs(fitted - logs[possible])
    deviation = -math.expm1(-gaps.max())
    if deviation > joint.tolerance:
        cell, best = int(np.flatnonzero(possible)[gaps.argmax()]), float(fitted[gaps.argmax()])
        reason = "the product over the cliques that is closest in logs gives"
        return Verdict(deviation, _witness(joint, structure, cell, best, reason)), []
    potentials[uses == 0] = -np.inf
    return Verdict(deviation), list(map(np.reshape, np.split(potentials, starts[1:-1]), shapes))


def _projections(shape: tuple[int, ...], cliques: list[list[int]]) -> Ints:
    """(cells, cliques): the entry of each clique's table that each cell projects onto."""
    if math.prod(shape) * len(cliques) > MOST_PROJECTIONS:
        raise IntractableError(
            f"this table has zeros and {math.prod(shape):,} cells, and the graph has "
            f"{len(cliques)} maximal cliques; the limit on their product is {MOST_PROJECTIONS:,}"
        )
    entries = np.zeros((1, len(cliques)), np.int32)
    strides = np.ones(len(cliques), np.int32)
    for axis in reversed(range(len(shape))):
        holds = np.array([axis in clique for clique in cliques])
        steps = np.arange(shape[axis], dtype=np.int32)[:, None, None] * (strides * holds)
        entries = (steps + entries).reshape(-1, len(cliques))
        strides[holds] *= shape[axis]
    return entries


def _least_squares(support: Ints, uses: np.ndarray, logs: Floats) -> Floats:
    """The x for which x[support].sum(axis=1) is closest to `logs`, to full precision."""
    from scipy.sparse import csr_array  # takes 0.2 s, and a positive table never needs it
    from scipy.sparse.linalg import lsqr

    scales = 1 / np.sqrt(np.maximum(uses, 1))  # unit columns converge several times faster
    columns = support.ravel()
    row_starts = np.arange(0, columns.size + 1, support.shape[1], dtype=np.int32)
    matrix = csr_array((scales[columns], columns, row_starts), shape=(len(logs), len(uses)))
    solution, status, *_ = lsqr(
        matrix, logs, atol=1e-15, btol=1e-15, conlim=0, iter_lim=1000 + 20 * len(uses)
    )
    if status == _OUT_OF_ITERATIONS:
        raise IntractableError("the linear system for the potentials is too ill-conditioned")
    return np.asarray(solution * scales)


def _witness(joint: Joint, structure: Structure, cell: int, other: float, reason: str) -> Witness:
    """Sets a cell's weight against another log weight, both as probabilities given its context."""
    states, nodes = np.unravel_index(cell, joint.logs.shape), len(structure.neighbours)
    log_total = float(log_sum(joint.logs[(..., *map(int, states[nodes:]))], None))
    sides = float(joint.logs[states]) - log_total, other - log_total
    free = joint.assignment(states, range(nodes))
    given = joint.assignment(states, range(nodes, len(states)))
    left, right = told_apart(*sides)
    explanation = f"{event(free, given)} = {left}, but {reason} {right}"
    return Witness(None, free | given, *sides, explanation)
