"""The Markov properties of a distribution p for an undirected graph.

pairwise    two nodes with no edge between them are independent given all the others
local       a node is independent of all the others given its neighbours
global      two sets are independent given any set that separates them
factorises  p is a product of functions of the maximal cliques

Each implies the one above it. If p > 0, the first implies the last (Hammersley and Clifford).
"""

from __future__ import annotations

import math
from typing import Any

from mrf.errors import IntractableError
from mrf.markov.joint import Distribution, Joint, Names
from mrf.markov.log_linear import fit_support
from mrf.markov.reports import Report
from mrf.markov.structure import Graph, Structure, checked_statement
from mrf.markov.verdicts import Verdict

MOST_NODES_WITH_ZEROS = 18
MOST_CELLS_WITH_ZEROS = 2**20


def independent(
    p: Distribution,
    a: Any,
    b: Any,
    given: Any = (),
    *,
    variables: Names = None,
    tolerance: float | None = None,
) -> Verdict:
    """Whether the variables `a`, taken jointly, are independent of `b` given `given`.

    Other variables are summed out. `p`, `variables` and `tolerance` are as in `check`.

    Examples
    --------
    >>> xor = [[[1, 0], [0, 1]], [[0, 1], [1, 0]]]
    >>> bool(independent(xor, [0], [1])), bool(independent(xor, [0], [1, 2]))
    (True, False)
    """
    joint = Joint.of(p, variables, tolerance)
    statement = checked_statement(a, b, given, joint.states)
    if not (statement.a and statement.b):
        return Verdict(0.0)
    first = (1 << len(statement.a)) - 1
    second = (1 << len(statement.b)) - 1 << len(statement.a)
    return joint.marginal(statement.a + statement.b + statement.given).test([(first, second)])


def check(
    p: Distribution,
    graph: Graph,
    given: Any = (),
    *,
    variables: Names = None,
    tolerance: float | None = None,
) -> Report:
    """Test the three Markov properties, and whether `p` factorises over the maximal cliques.

    Parameters
    ----------
    p : Factor, FactorGraph or array_like
        The weights need not sum to 1. Axis i of an array is the variable named i.
    graph : networkx.Graph or list of edges
        It has a node for each variable that is not given.
    given : names, optional
        Test P(the others | given = x) at every possible x: the definition of a CRF.
    variables : list of names, or dict from names to state labels, optional
        The axes of an array.
    tolerance : float, optional
        The largest relative deviation that counts as none. By default it is 1e-9, or more where
        the rounding of `p` calls for it, as in float32. It is never below the error of this
        function's own arithmetic, so 0 asks for as exact a test as floats allow.

    Raises
    ------
    IntractableError
        Past 2^25 cells or, if `p` has zeros, past 2^20 cells or 18 nodes.

    Examples
    --------
    >>> copies = [[[1, 0], [0, 0]], [[0, 0], [0, 1]]]
    >>> report = check(copies, [(0, 1), (1, 2)])
    >>> bool(report), report.positive
    (True, False)
    """
    joint, structure = prepare(p, graph, given, variables, tolerance)
    positive = joint.is_positive(len(structure.neighbours))
    pairwise, local, global_ = markov_properties(joint, structure, positive)
    factorizes = global_ if positive or not global_ else fit_support(joint, structure)[0] & global_
    conditions = structure.names[len(structure.neighbours) :]
    return Report(pairwise, local, global_, factorizes, positive, joint.tolerance, conditions)


def prepare(
    p: Distribution, graph: Graph, given: Any, variables: Names, tolerance: float | None
) -> tuple[Joint, Structure]:
    """A distribution and a graph with their variables in one order."""
    joint = Joint.of(p, variables, tolerance)
    structure = Structure.of(graph, joint.names, given)
    return joint.marginal(structure.names), structure


def markov_properties(
    joint: Joint, structure: Structure, positive: bool
) -> tuple[Verdict, Verdict, Verdict]:
    """The pairwise, local and global verdicts. Each includes the weaker ones."""
    if positive:  # the pairs decide, and a pair that fails shows which local statement does
        pairwise = joint.test(structure.pairwise())
        suspect = pairwise.witness and pairwise.witness.statement
        splits = [s for s in structure.local() if suspect and structure.named(s[0]) == suspect.a]
        local = joint.test(splits) & pairwise
        return pairwise, local, local
    check_size_with_zeros(joint, structure)
    pairwise = joint.test(structure.pairwise())
    local = joint.test(structure.local()) & pairwise
    return pairwise, local, joint.test(structure.strongest_global()) & local


def check_size_with_zeros(joint: Joint, structure: Structure) -> None:
    nodes, cells = len(structure.neighbours), joint.logs.size
    if nodes > MOST_NODES_WITH_ZEROS or cells > MOST_CELLS_WITH_ZEROS:
        raise IntractableError(
            f"this table has zeros, {nodes} nodes and 2^{math.log2(cells):.3g} cells. With zeros "
            f"the limit is {MOST_NODES_WITH_ZEROS} nodes and 2^{math.log2(MOST_CELLS_WITH_ZEROS):g}"
            " cells; `independent` still tests any one statement"
        )
