"""The default method: the exact answer, or an `IntractableError`."""

from __future__ import annotations

from dataclasses import dataclass

import numpy as np

from mrf.engine.factors import Ints
from mrf.inference.joints import TreeDetails
from mrf.inference.junction_tree import JunctionTree
from mrf.inference.memory import require_memory
from mrf.inference.query import Query
from mrf.inference.results import Posterior, Solution, partial_solution, ranked


@dataclass(frozen=True)
class Exact:
    """A junction tree, whose cost is linear in the variables and exponential in its width."""

    def log_partition(self, query: Query) -> float:
        return self._tree(query).log_partition(query.fixed)

    def infer(self, query: Query) -> Posterior:
        tree = self._tree(query)
        log_z, marginals = tree.marginals(query.fixed)
        return Posterior(query.variables, log_z, marginals, TreeDetails(tree, query.fixed), "exact")

    def most_probable(self, query: Query) -> Solution:
        return Solution.scored(query, self._tree(query).maximise(query.fixed)[1], "exact")

    def top_k(self, query: Query, k: int) -> list[Solution]:
        most = min(k, 2 ** min(64, np.log2(query.factors.cardinalities[query.free]).sum()))
        require_memory(most * (8 * len(query.fixed) + 500), query.memory_limit, f"the top {k}")
        return ranked(query, list(self._tree(query).best_assignments(query.fixed, k)), "exact")

    def marginal_map(self, query: Query, scope: list[int]) -> Solution:
        late = np.zeros(len(query.fixed), bool)
        late[scope] = True
        log_score, states = JunctionTree.search(query, late).maximise(query.fixed, late)
        return partial_solution(query, scope, states[scope], log_score, "exact")

    def sample(self, query: Query, count: int, rng: np.random.Generator) -> Ints:
        return self._tree(query).sample(query.fixed, count, rng)

    def _tree(self, query: Query) -> JunctionTree:
        return JunctionTree.search(query)
