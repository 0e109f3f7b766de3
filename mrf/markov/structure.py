"""A graph as bit masks, and the statements that it asserts. Bit i stands for variable i."""

from __future__ import annotations

from collections.abc import Container, Iterable, Iterator, Sequence
from dataclasses import dataclass, replace
from itertools import combinations, compress, count
from typing import TYPE_CHECKING, Any, TypeAlias

import networkx as nx
import numpy as np

from mrf.errors import ModelError
from mrf.markov.verdicts import Independence
from mrf.model.variables import as_scope, brief

if TYPE_CHECKING:
    Graph: TypeAlias = nx.Graph[Any] | Iterable[tuple[Any, Any]]
else:
    Graph = nx.Graph

Split = tuple[int, int]  # the statement that A and B are independent given all other variables


@dataclass(frozen=True)
class Structure:
    """The graph's nodes come first in `names`. Any others are given in every statement."""

    names: tuple[Any, ...]
    neighbours: tuple[int, ...]

    @staticmethod
    def of(
        graph: Graph, variables: Sequence[Any] | None = None, given: Iterable[Any] = ()
    ) -> Structure:
        """A graph on exactly the `variables` that are not `given`; it may hold those too."""
        network = as_graph(graph)
        variables = list(network) if variables is None else variables
        known = set(variables)
        fixed = name_set(given, known)
        if strangers := [node for node in network if node not in known]:
            raise ModelError(
                f"the graph's nodes {brief(strangers)} are not among the variables "
                f"{brief(variables)}. An array's axes are named with variables="
            )
        nodes = [name for name in variables if name not in fixed]
        if absent := [name for name in nodes if name not in network]:
            raise ModelError(f"the graph lacks {brief(absent)}; add a node for each variable")
        bit = {name: 1 << index for index, name in enumerate(nodes)}
        neighbours = [sum(bit.get(n, 0) for n in network[node]) & ~bit[node] for node in nodes]
        return Structure((*nodes, *fixed), tuple(neighbours))

    @property
    def nodes(self) -> int:
        return (1 << len(self.neighbours)) - 1

    def toggled(self, edges: Iterable[Split]) -> Structure:
        """The graph with each of these edges added if it is absent, and removed if present."""
        neighbours = list(self.neighbours)
        for first, second in edges:
            neighbours[first.bit_length() - 1] ^= second
            neighbours[second.bit_length() - 1] ^= first
        return replace(self, neighbours=tuple(neighbours))

    def to_networkx(self) -> nx.Graph[Any]:
        nodes = dict(zip(self.names, map(self.named, self.neighbours), strict=False))
        return nx.from_dict_of_lists(nodes)

    def named(self, mask: int) -> tuple[Any, ...]:
        return tuple(compress(self.names, _bits(mask)))

    def statement(self, split: Split) -> Independence:
        first, second = split
        rest = (1 << len(self.names)) - 1 - first - second
        return Independence(self.named(first), self.named(second), self.named(rest))

    def pairwise(self) -> list[Split]:
        pairs = combinations(range(len(self.neighbours)), 2)
        return [(1 << i, 1 << j) for i, j in pairs if not self.neighbours[i] >> j & 1]

    def local(self) -> list[Split]:
        splits = [(1 << i, self.nodes & ~(near | 1 << i)) for i, near in enumerate(self.neighbours)]
        return [split for split in splits if split[1]]

    def strongest_global(self) -> list[Split]:
        """Few statements that imply all the global ones, even with zeros.

        It is enough that each connected set A is independent of B, all that lies beyond its
        boundary, given that boundary. If a boundary node has no neighbour in B, moving it into A
        gives a stronger statement (by weak union), so only the sets with no such node are kept.
        """
        sets = np.arange(self.nodes + 1)
        around = np.zeros_like(sets)  # each set and its neighbours
        for index, near in enumerate(self.neighbours):
            around[1 << index : 2 << index] = around[: 1 << index] | (near | 1 << index)
        beyond = self.nodes & ~around
        sets = sets[(sets > 0) & (beyond > 0) & (sets == beyond[beyond])]
        reached = sets & -sets
        for _ in self.neighbours:
            reached = around[reached] & sets
        sets = sets[reached == sets]
        return distinct(zip(sets.tolist(), beyond[sets].tolist(), strict=True))

    def reach(self, start: int, within: int) -> int:
        """`start` and every node that it reaches by steps from nodes in `start` or `within`."""
        reached = frontier = start
        while frontier:
            node = frontier.bit_length() - 1
            new = self.neighbours[node] & ~reached
            reached, frontier = reached | new, frontier ^ 1 << node | new & within
        return reached

    def components(self, within: int) -> Iterator[int]:
        while within:
            component = self.reach(within & -within, within) & within
            within ^= component
            yield component

    def cliques(self) -> list[list[int]]:
        """The maximal cliques, each joined with the given variables."""
        given = range(len(self.neighbours), len(self.names))
        return sorted([*members(clique), *given] for clique in self._grown(0, self.nodes, 0))

    def _grown(self, clique: int, candidates: int, tried: int) -> Iterator[int]:
        """The maximal cliques that add `candidates`, but none of `tried` (Bron and Kerbosch)."""
        if not candidates | tried:
            yield clique
            return
        pivot = (candidates | tried).bit_length() - 1
        for node in members(candidates & ~self.neighbours[pivot]):
            near, bit = self.neighbours[node], 1 << node
            yield from self._grown(clique | bit, candidates & near, tried & near)
            candidates, tried = candidates ^ bit, tried | bit


def members(mask: int) -> list[int]:
    return list(compress(count(), _bits(mask)))


def _bits(mask: int) -> bytes:
    """A byte for each bit, the lowest first, which is true if the bit is set."""
    return f"{mask:b}".encode().replace(b"0", b"\0")[::-1]


def distinct(splits: Iterable[Split]) -> list[Split]:
    """The first of each statement and its mirror image."""
    firsts: dict[frozenset[int], Split] = {}
    for split in splits:
        firsts.setdefault(frozenset(split), split)
    return list(firsts.values())


def as_graph(graph: Graph) -> nx.Graph[Any]:
    if isinstance(graph, nx.Graph):
        if graph.is_directed():
            raise ModelError("the graph must be undirected; for a Bayesian network, moralise it")
        return graph
    try:
        return nx.from_edgelist((first, second) for first, second in graph)
    except (TypeError, ValueError):
        raise ModelError(f"expected a networkx graph or its edges, not {brief(graph)}") from None


def name_set(names: Any, known: Container[Any]) -> dict[Any, None]:
    """Known names in order, from a collection or from one name, which may itself be a tuple."""
    try:
        chosen = dict.fromkeys(as_scope(names))
    except TypeError:
        raise ModelError(f"expected a collection of names, not {brief(names)}") from None
    unknown = [name for name in chosen if name not in known]
    if unknown and isinstance(names, tuple) and names in known:
        return {names: None}
    if unknown:
        raise ModelError(f"unknown variable {unknown[0]!r}")
    return chosen


def checked_statement(a: Any, b: Any, given: Any, known: Container[Any]) -> Independence:
    sets = [name_set(names, known) for names in (a, b, given)]
    for first, second in combinations(sets, 2):
        if shared := [name for name in first if name in second]:
            raise ModelError(f"the three sets must be disjoint, but two hold {shared[0]!r}")
    return Independence(*map(tuple, sets))
