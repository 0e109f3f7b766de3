"""Whether a distribution with zeros is a product over cliques.

It is exactly when (a) every zero cell projects onto a zero of some clique's marginal, and (b) on
the other cells, log p is a sum of functions of the cliques. The second is a linear system. Fitting
p itself would prove nothing, since a limit of products need not be one.
"""

from __future__ import annotations

import math

import numpy as np

from mrf.engine.factors import Floats, Longs, starts_of
from mrf.errors import IntractableError
from mrf.markov.joint import Joint
from mrf.markov.structure import Structure
from mrf.markov.verdicts import Verdict, Witness, event, told_apart
from mrf.model.factor import log_sum

MOST_PROJECTIONS = 2**25  # cells times maximal cliques


def fit_support(joint: Joint, structure: Structure) -> tuple[Verdict, list[Floats]]:
    """The verdict and, if it holds, a log potential for each maximal clique."""
    cliques, logs = structure.cliques(), joint.logs.ravel()
    shapes = [[joint.logs.shape[axis] for axis in clique] for clique in cliques]
    starts = starts_of(np.array([math.prod(shape) for shape in shapes]))
    entries = _projections(joint.logs.shape, cliques) + starts[:-1, None]
    possible = logs > -np.inf
    support = entries.compress(possible, axis=1)
    uses = np.bincount(support.ravel(), minlength=starts[-1])

    unexplained = (uses > 0)[entries].all(axis=0) & ~possible
    if unexplained.any():
        cell = int(unexplained.argmax())
        smallest = min(float(log_sum(logs[row == row[cell]], None)) for row in entries)
        reason = "no clique rules it out: each clique's part of it has probability at least"
        return Verdict(1.0, _witness(joint, structure, cell, smallest, reason)), []

    potentials = _least_squares(support, uses, logs[possible])
    fitted = potentials[support].sum(axis=0)
    gaps = np.abs(fitted - logs[possible])
    deviation = -math.expm1(-gaps.max())
    if deviation > joint.tolerance:
        cell, best = int(np.flatnonzero(possible)[gaps.argmax()]), float(fitted[gaps.argmax()])
        reason = "the product over the cliques that is closest in logs gives"
        return Verdict(deviation, _witness(joint, structure, cell, best, reason)), []
    potentials[uses == 0] = -np.inf
    return Verdict(deviation), list(map(np.reshape, np.split(potentials, starts[1:-1]), shapes))


def _projections(shape: tuple[int, ...], cliques: list[list[int]]) -> Longs:
    """(cliques, cells): the entry of each clique's table that each cell projects onto."""
    if math.prod(shape) * len(cliques) > MOST_PROJECTIONS:
        raise IntractableError(
            f"this table has zeros and {math.prod(shape):,} cells, and the graph has "
            f"{len(cliques)} maximal cliques; the limit on their product is {MOST_PROJECTIONS:,}"
        )
    strides = np.zeros((len(shape), len(cliques), 1, 1), np.int64)
    for index, clique in enumerate(cliques):
        stride = 1
        for axis in reversed(clique):
            strides[axis, index] = stride
            stride *= shape[axis]
    entries = np.zeros((len(cliques), 1), np.int64)
    for axis in reversed(range(len(shape))):
        steps = strides[axis] * np.arange(shape[axis])[:, None]
        entries = (steps + entries[:, None]).reshape(len(cliques), -1)
    return entries


def _least_squares(support: Longs, uses: Longs, logs: Floats) -> Floats:
    """The x for which x[support].sum(axis=0) is closest to `logs`, by conjugate gradients.

    It ends only when the residual is mere rounding, which proves (b), or is orthogonal to every
    clique function, so that no other x does better. SciPy's lsqr takes longer to import than this
    takes to run.
    """
    solution, direction, residual = np.zeros(len(uses)), np.zeros(len(uses)), logs.copy()
    rounding, scales, slope = 1e-31 * (logs @ logs), 1 / np.maximum(uses, 1), np.inf
    for _ in range(1000 + 20 * len(uses)):
        gradient = np.bincount(support.ravel(), np.tile(residual, len(support)), len(uses))
        descent = scales * gradient
        previous, slope, error = slope, float(descent @ gradient), residual @ residual
        if error <= rounding or slope <= 1e-20 * error:
            return solution
        direction = descent + slope / previous * direction
        change = direction[support].sum(axis=0)
        step = slope / (change @ change)
        solution += step * direction
        residual -= step * change
    raise IntractableError("the linear system for the potentials is too ill-conditioned")


def _witness(joint: Joint, structure: Structure, cell: int, other: float, reason: str) -> Witness:
    """Sets a cell's weight against another log weight, both as probabilities given its context."""
    states, nodes = np.unravel_index(cell, joint.logs.shape), len(structure.neighbours)
    contexts = math.prod(joint.logs.shape[nodes:])
    log_total = float(log_sum(joint.logs.ravel()[cell % contexts :: contexts], None))
    sides = float(joint.logs[states]) - log_total, other - log_total
    free = joint.assignment(states, range(nodes))
    given = joint.assignment(states, range(nodes, len(states)))
    left, right = told_apart(*sides)
    explanation = f"{event(free, given)} = {left}, but {reason} {right}"
    return Witness(None, free | given, *sides, explanation)
