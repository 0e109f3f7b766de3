"""A Markov random field: P(y) = (1/Z) prod_C psi_C(y_C) over the maximal cliques C of a graph.

By the Hammersley-Clifford theorem, every positive distribution that is Markov for the graph has
this form.
"""

from __future__ import annotations

import math
from collections.abc import Hashable, Iterable, Mapping
from itertools import combinations
from typing import Any

import networkx as nx
import numpy as np
from numpy.typing import ArrayLike

from mrf.engine.factors import Factors, Floats, Group
from mrf.errors import IntractableError, ModelError
from mrf.model.builders import node_states
from mrf.model.factor import LARGEST_TABLE, Factor, align, check_size
from mrf.model.factor_graph import FactorGraph, Single, flatten_singles
from mrf.model.potentials import Structured
from mrf.model.variables import States, as_scope

MOST_EXTRA_CLIQUES = 100_000  # beyond one per node and edge; only dense graphs have that many


class MarkovRandomField(FactorGraph):
    """A factor graph with exactly one factor on each maximal clique of an undirected graph.

    A potential on a smaller clique, given here or to `add_factor`, is multiplied into a maximal
    clique that holds it. A clique with no potential has the constant 1.

    Parameters
    ----------
    graph : networkx.Graph
        Its nodes are the variables.
    states : int, list of labels, or dict
        The states of every node, or of each node by name.
    potentials, log_potentials : dict, optional
        Tables of weights, or of their natural logs, by clique.

    Examples
    --------
    >>> graph = nx.Graph([(1, 2), (1, 3), (2, 3), (2, 4), (3, 4)])
    >>> MarkovRandomField(graph, potentials={(1, 2): [[2, 1], [1, 2]]}).cliques
    [(1, 2, 3), (2, 3, 4)]
    """

    def __init__(
        self,
        graph: nx.Graph[Any],
        states: States | Mapping[Any, States] = 2,
        potentials: Mapping[Any, ArrayLike | Structured | Factor] | None = None,
        *,
        log_potentials: Mapping[Any, ArrayLike] | None = None,
    ) -> None:
        super().__init__(node_states(graph, states))
        self._graph: nx.Graph[Any] = nx.Graph()
        self._graph.add_nodes_from(graph)
        self._graph.add_edges_from(graph.edges())
        self._cliques: list[Single] = []
        self._cliques_of: list[list[int]] = [[] for _ in graph]
        for clique in sorted(self._find_cliques()):
            self._add_clique(clique)
        for clique, table in (potentials or {}).items():
            if isinstance(table, Factor):
                self.add_factor(table.transpose(*as_scope(self._key_scope(clique))))
            else:
                self.add_factor(self._key_scope(clique), table)
        for clique, logs in (log_potentials or {}).items():
            self.add_factor(self._key_scope(clique), log=logs)

    @classmethod
    def from_factor_graph(cls, model: FactorGraph) -> MarkovRandomField:
        """The same distribution, and the same Z, on the maximal cliques of the model's graph."""
        variables, factors = model.snapshot()
        field = cls(model.to_networkx(), variables.states(range(len(variables))))
        field._append(factors)
        return field

    def to_factor_graph(self) -> FactorGraph:
        """The same factors in a plain `FactorGraph`, which accepts a factor on any scope."""
        return FactorGraph.from_snapshot(*self.snapshot())

    def copy(self) -> MarkovRandomField:
        return MarkovRandomField.from_factor_graph(self)

    @property
    def graph(self) -> nx.Graph[Any]:
        """A read-only view of the graph."""
        return self._graph.copy(as_view=True)

    @property
    def cliques(self) -> list[tuple[Any, ...]]:
        """The maximal cliques, each in the order of `variables`."""
        return [tuple(self.variables[i] for i in clique) for clique, _ in self._cliques]

    def potential(self, clique: Iterable[Any]) -> Factor:
        """The potential of a maximal clique, with its axes in the order asked."""
        scope = self._variables.scope(clique)
        members, logs = self._cliques[self._clique_holding(scope)]
        states = self._variables.states(scope)
        if len(members) > len(scope):
            larger = tuple(self._variables.states(members))
            raise ModelError(f"{tuple(states)!r} is not a maximal clique: it lies in {larger!r}")
        return Factor(tuple(states), log=align(logs, members, scope), states=states)

    def add_variable(self, name: Hashable, states: States) -> None:
        """Add a node with no edges."""
        if name is None:
            raise ModelError("None cannot be a node of a networkx graph")
        super().add_variable(name, states)
        self._graph.add_node(name)
        self._cliques_of.append([])
        self._add_clique([len(self._variables) - 1])

    def _key_scope(self, key: Any) -> Any:
        """A key of `potentials` is a clique, or a node, whose name may itself be a tuple."""
        names = as_scope(key)
        is_node = key in self._variables and not all(name in self._variables for name in names)
        return (key,) if is_node else key

    def _find_cliques(self) -> list[list[int]]:
        most_cliques = len(self._graph) + self._graph.number_of_edges() + MOST_EXTRA_CLIQUES
        cliques, entries = [], 0
        for names in nx.find_cliques(self._graph):
            cliques.append(sorted(map(self._variables.index, names)))
            shape = self._variables.shape(cliques[-1])
            entries += math.prod(shape)
            if entries > LARGEST_TABLE or len(cliques) > most_cliques:
                check_size(names, shape)
                raise IntractableError(
                    f"the graph has at least {len(cliques):,} maximal cliques, whose tables would "
                    f"hold {entries:,} entries; a FactorGraph keeps small factors apart"
                )
        return cliques or [[]]  # the empty graph's one clique holds any constant

    def _add_clique(self, members: list[int]) -> None:
        for index in members:
            self._cliques_of[index].append(len(self._cliques))
        self._cliques.append((members, np.zeros(self._variables.shape(members))))

    def _clique_holding(self, scope: list[int]) -> int:
        for clique in min((self._cliques_of[index] for index in scope), key=len, default=[0]):
            if all(index in self._cliques[clique][0] for index in scope):
                return clique
        names = tuple(self._variables.states(scope))
        a, b = next(edge for edge in combinations(names, 2) if not self._graph.has_edge(*edge))
        raise ModelError(f"{names!r} is not a clique: the graph has no edge {a!r} - {b!r}")

    def _append(self, part: Factors | Group | Single) -> None:
        if isinstance(part, Group):
            part = Factors.join(self.cardinalities, [part])
        if isinstance(part, Factors):
            scopes = [part.scope(factor).tolist() for factor in range(part.factor_count)]
            log_tables: Iterable[Floats] = map(part.log_table, range(part.factor_count))
        else:
            scopes, log_tables = [part[0]], [part[1]]
        homes = [self._clique_holding(scope) for scope in scopes]  # any error before any change
        for home, scope, logs in zip(homes, scopes, log_tables, strict=True):
            members, potential = self._cliques[home]
            potential += align(logs, scope, members)
        self._snapshot = None

    def _flatten(self) -> Factors:
        return flatten_singles(self.cardinalities, self._cliques)
