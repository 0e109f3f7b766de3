"""Finding assignments of positive weight, from which mean field and Gibbs sampling start."""

from __future__ import annotations

import numpy as np

from mrf.engine.adjacency import Adjacency
from mrf.engine.factors import FREE, Floats, Ints
from mrf.engine.feasibility import Backtracking, constraints
from mrf.engine.forests import breadth_first
from mrf.errors import IntractableError, ZeroProbabilityError
from mrf.inference.query import Query

_MOST_EFFORT = 4e8  # table entries visited: a few seconds
_MOST_CONFLICTS = 5000  # before a restart, which also looks for Ctrl-C


class Support:
    """A query's zeros. `unary` has the logs of its factors on one variable, and its evidence."""

    def __init__(self, query: Query, adjacency: Adjacency) -> None:
        self._query, self._adjacency = query, adjacency
        self.constant, self.unary = adjacency.unary_logs(query.factors, query.fixed)
        if self.constant == -np.inf:
            raise ZeroProbabilityError
        self._hard = constraints(query.factors)
        self.is_constrained = bool(self._hard.any())
        self._conflicts = np.zeros(len(query.fixed), np.int64)
        self._order = np.arange(len(query.fixed), dtype=np.int32)
        if self.is_constrained:
            self._order = breadth_first(adjacency, query.factors, np.full_like(query.fixed, FREE))[
                0
            ]

    def find(self, preferences: Floats) -> Ints:
        """An assignment of positive weight that takes the preferred states where it can.

        It restarts with the variables of the most conflicts first. A preference of -inf forbids.
        """
        preferences = np.where(self.unary > -np.inf, preferences, -np.inf)
        states, effort, most_conflicts = np.empty_like(self._order), 0, 30
        while True:
            search = Backtracking(
                self._adjacency, self._query.factors, self._hard, preferences, self._conflicts
            )
            order = self._order[np.argsort(-self._conflicts[self._order], kind="stable")]
            if search.run(order, most_conflicts, states):
                return states
            if search.exhausted:
                raise ZeroProbabilityError
            effort += search.effort + 10 * len(preferences)
            most_conflicts = min(_MOST_CONFLICTS, most_conflicts * 5 // 4)
            if effort > _MOST_EFFORT or not self._query.time_left:
                raise IntractableError(
                    "this method starts from an assignment of positive weight, and its search "
                    'found none. "bp" and "mini_bucket" need no such start'
                )
