"""What an undirected graph says on its own: separation, cliques, and the Markov properties.

Each function takes a networkx graph or a list of edges. Names come back in the graph's order.
"""

from __future__ import annotations

from itertools import chain, islice
from typing import Any

import networkx as nx

from mrf.errors import IntractableError
from mrf.markov.structure import Graph, Structure, as_graph, checked_statement, distinct, name_set
from mrf.markov.verdicts import Independence

MOST_CLIQUES = 1_000_000
MOST_NODES = {"pairwise": 300, "local": 3000, "global": 16}  # whose statements can be listed


def separated(graph: Graph, a: Any, b: Any, given: Any = ()) -> bool:
    """Whether every path from a node of `a` to a node of `b` passes through `given`.

    Examples
    --------
    >>> separated([(1, 2), (2, 3)], [1], [3], given=[2])
    True
    """
    network = as_graph(graph)
    statement = checked_statement(a, b, given, network)
    front, other_front = set(statement.a), set(statement.b)
    closed = front.union(other_front, statement.given)
    while front and other_front:  # the two sides spread in turn, or the narrower one alone
        if len(other_front) <= len(front):
            front, other_front = other_front, front
        around = {other for node in front for other in network.neighbors(node)}
        if not around.isdisjoint(other_front):
            return False
        front = around - closed
        closed |= front
    return True


def markov_blanket(graph: Graph, nodes: Any) -> set[Any]:
    """The neighbours of a node or set of nodes, given which it is independent of all others."""
    network = as_graph(graph)
    chosen = name_set(nodes, network)
    return set(chain.from_iterable(map(network.neighbors, chosen))).difference(chosen)


def cliques(graph: Graph) -> list[tuple[Any, ...]]:
    """Every non-empty set of nodes that are all joined to each other, smallest first."""
    network = as_graph(graph)
    nodes, position = list(network), {node: index for index, node in enumerate(network)}
    later = [
        {other for other in map(position.__getitem__, network.neighbors(node)) if other > index}
        for index, node in enumerate(nodes)
    ]
    found: list[tuple[Any, ...]] = []

    def extend(clique: tuple[Any, ...], candidates: set[int]) -> None:
        _check_count(max(len(found), 2 ** len(clique) - 1))
        for index in sorted(candidates):
            found.append(larger := (*clique, nodes[index]))
            if common := candidates & later[index]:
                extend(larger, common)

    extend((), set(range(len(nodes))))
    _check_count(len(found))
    return sorted(found, key=len)


def maximal_cliques(graph: Graph) -> list[tuple[Any, ...]]:
    """The cliques that no other clique holds.

    Examples
    --------
    >>> maximal_cliques([(1, 2), (1, 3), (2, 3), (2, 4), (3, 4)])
    [(1, 2, 3), (2, 3, 4)]
    """
    network = as_graph(graph)
    found = list(islice(nx.find_cliques(network), MOST_CLIQUES + 1))
    _check_count(len(found))
    nodes, position = list(network), {node: index for index, node in enumerate(network)}
    rows = sorted(sorted(map(position.__getitem__, clique)) for clique in found)
    return [tuple(map(nodes.__getitem__, row)) for row in rows]


def pairwise_statements(graph: Graph) -> list[Independence]:
    """Two nodes with no edge between them are independent given all the others.

    Examples
    --------
    >>> pairwise_statements(nx.cycle_graph("abcd"))
    [a ⊥ c | {b, d}, b ⊥ d | {a, c}]
    """
    structure = _listable(graph, "pairwise")
    return list(map(structure.statement, structure.pairwise()))


def local_statements(graph: Graph) -> list[Independence]:
    """Each node is independent of all the others given its neighbours."""
    structure = _listable(graph, "local")
    return list(map(structure.statement, structure.local()))


def global_statements(graph: Graph) -> list[Independence]:
    """For each set S, each component of the graph minus S is independent of the rest given S.

    Together these imply that any two sets are independent given a set that separates them.
    """
    structure = _listable(graph, "global")
    remainders = sorted(range(structure.nodes, 0, -1), key=int.bit_count, reverse=True)
    splits = ((part, rest ^ part) for rest in remainders for part in structure.components(rest))
    return list(map(structure.statement, distinct(split for split in splits if split[1])))


def _listable(graph: Graph, kind: str) -> Structure:
    network = as_graph(graph)
    if len(network) > MOST_NODES[kind]:
        raise IntractableError(
            f"the {kind} statements can be listed for up to {MOST_NODES[kind]} nodes, and the "
            f"graph has {len(network)}; `separated` answers for any one statement"
        )
    return Structure.of(network)


def _check_count(found: int) -> None:
    if found > MOST_CLIQUES:
        raise IntractableError(f"the graph has more than {MOST_CLIQUES:,} cliques")
