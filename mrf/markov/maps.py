"""The graph that fits a distribution: the smallest one, and whether one is perfect."""

from __future__ import annotations

import math
from collections.abc import Iterator
from dataclasses import replace
from itertools import combinations
from typing import Any

import networkx as nx

from mrf.errors import IntractableError
from mrf.markov.joint import Distribution, Joint, Names
from mrf.markov.properties import check_size_with_zeros, markov_properties, prepare
from mrf.markov.structure import Graph, Structure, members
from mrf.markov.verdicts import Verdict

MOST_MARGINAL_CELLS = 3**15  # in all the marginals together: 15 binary variables
MOST_MARGINALS = 2**15


def minimal_graph(
    p: Distribution, *, variables: Names = None, tolerance: float | None = None
) -> nx.Graph[Any]:
    """A graph for which `p` is globally Markov, and from which no edge can be removed.

    For a positive `p` it is unique: two variables are joined if they are dependent given all the
    others. With zeros there may be several, and `p` need not factorise over the one returned.
    The arguments are as in `check`.

    Examples
    --------
    >>> list(minimal_graph([[[1, 2], [3, 3]], [[2, 4], [1, 1]]]).edges)
    [(0, 1), (1, 2)]
    """
    joint = Joint.of(p, variables, tolerance)
    if joint.is_positive(joint.logs.ndim):
        return pairwise_graph(joint).to_networkx()

    def is_markov(structure: Structure) -> bool:
        return bool(markov_properties(joint, structure, positive=False)[-1])

    check_size_with_zeros(joint, _edgeless(joint))
    graph = pairwise_graph(joint)  # every graph that will do has these edges
    if not is_markov(graph):
        optional = graph.pairwise()
        graph = graph.toggled(optional)
        for edge in optional:  # one pass is enough: fewer edges only assert more
            if is_markov(smaller := graph.toggled([edge])):
                graph = smaller
    return graph.to_networkx()


def is_perfect_map(
    p: Distribution, graph: Graph, *, variables: Names = None, tolerance: float | None = None
) -> Verdict:
    """Whether the independences of `p` are exactly the separations of the graph.

    The witness is a separation that fails in `p`, or an independence that the graph misses. Every
    marginal is searched, so the limit is 15 binary variables. The arguments are as in `check`.
    """
    joint, structure = prepare(p, graph, (), variables, tolerance)
    shape = joint.logs.shape
    if math.prod(k + 1 for k in shape) > MOST_MARGINAL_CELLS or 2 ** len(shape) > MOST_MARGINALS:
        raise IntractableError(
            f"a perfect map is tested on every marginal, and those of a table of shape {shape} "
            f"pass the limit of {MOST_MARGINALS:,} marginals and {MOST_MARGINAL_CELLS:,} cells"
        )
    verdict = markov_properties(joint, structure, joint.is_positive(len(shape)))[-1]
    if not verdict:
        return verdict
    # If sets are independent, so is each pair of their members, so pairs are enough to test.
    for kept, marginal in _marginals(joint, structure.nodes, 0):
        nodes = members(kept)
        reach = [structure.reach(1 << node, ~kept) for node in nodes]
        pairs = combinations(range(len(nodes)), 2)
        joined = [(1 << i, 1 << j) for i, j in pairs if reach[i] >> nodes[j] & 1]
        for split, (deviation, _) in zip(joined, marginal.measure(joined), strict=True):
            if deviation <= joint.tolerance:
                witness = marginal.witness(split, int(marginal.logs.argmax()))
                text = f"{witness.statement} holds, but the graph does not separate them"
                return Verdict(deviation, replace(witness, explanation=text))
    return verdict


def pairwise_graph(joint: Joint) -> Structure:
    """Joins the variables that are dependent given all the others."""
    edgeless = _edgeless(joint)
    pairs = edgeless.pairwise()
    found = zip(pairs, joint.measure(pairs), strict=True)
    return edgeless.toggled(pair for pair, (deviation, _) in found if deviation > joint.tolerance)


def _edgeless(joint: Joint) -> Structure:
    return Structure(joint.names, (0,) * len(joint.names))


def _marginals(joint: Joint, kept: int, first_axis: int) -> Iterator[tuple[int, Joint]]:
    """Each marginal on two or more variables, once, by dropping axes from `first_axis` on."""
    yield kept, joint
    names, nodes = joint.names, members(kept)
    for axis in range(first_axis, len(names) if len(names) > 2 else 0):
        smaller = joint.marginal(names[:axis] + names[axis + 1 :])
        yield from _marginals(smaller, kept ^ 1 << nodes[axis], axis)
