"""The best assignments in order, by Lawler's partition of a maximised bucket tree.

Every assignment but the best follows a better one up to some step of the decision order, takes
another state there, and is completed as well as possible. The messages give its loss exactly.
"""

from __future__ import annotations

import heapq
from collections.abc import Iterator

import numpy as np

from mrf.engine.exact import backtracking
from mrf.engine.exact.elimination import Elimination
from mrf.engine.factors import Floats, Ints, Longs


class Ranking:
    """The assignments found so far, and the ways to leave them that may be among the next best."""

    def __init__(self, count: int) -> None:
        self.loss = 0.0  # of the latest, against the best
        self._count = count
        self._found: list[Ints] = []
        self._ways: list[tuple[float, int, int]] = []  # loss, the one it follows, its other state

    def follow(self, states: Ints, losses: Floats) -> tuple[Ints, int] | None:
        """Note an assignment, and what each other state would lose from it (inf where barred).

        Returns a copy of the one that the next best follows, and the place in `losses` where it
        leaves it; or None at the end.
        """
        parent, wanted = len(self._found), self._count - len(self._found) - 1
        self._found.append(states)
        if not wanted:
            return None
        others = (losses < np.inf).nonzero()[0]
        if len(others) > wanted:
            others = others[losses[others].argpartition(wanted)[:wanted]]
        for other, loss in zip(others.tolist(), losses[others].tolist(), strict=True):
            heapq.heappush(self._ways, (self.loss + loss, parent, other))
        if len(self._ways) > 4 * self._count:
            self._ways = heapq.nsmallest(wanted, self._ways)
        if not self._ways:
            return None
        self.loss, parent, other = heapq.heappop(self._ways)
        return self._found[parent].copy(), other


def best_assignments(
    run: Elimination, fixed: Ints, state_starts: Longs, count: int
) -> Iterator[Ints]:
    """Up to `count` assignments of positive weight, best first. Each costs one pass of decoding."""
    order = backtracking.decision_order(run)
    step_of = np.empty(len(fixed), np.int64)
    step_of[order] = np.arange(len(order))
    ranking, states, decided = Ranking(count), fixed.copy(), 0
    for _ in range(count):
        losses = np.full(state_starts[-1], np.inf)
        backtracking.complete(run, states, decided, losses)
        yield states
        if (way := ranking.follow(states, losses)) is None:
            return
        states, other = way
        variable = state_starts.searchsorted(other, side="right") - 1
        states[variable], decided = other - state_starts[variable], step_of[variable] + 1
