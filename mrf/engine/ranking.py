"""The best assignments in order, by Lawler's partition of a maximised bucket tree.

Every assignment but the best follows a better one up to some step of the decision order, takes
another state there, and is completed as well as possible. The messages give its loss exactly.
"""

from __future__ import annotations

import heapq
from collections.abc import Iterator

import numpy as np

from mrf.engine import backtracking
from mrf.engine.elimination import Elimination
from mrf.engine.factors import Ints, Longs


def best_assignments(
    run: Elimination, fixed: Ints, state_starts: Longs, count: int
) -> Iterator[Ints]:
    """Up to `count` assignments of positive weight, best first. Each costs one pass of decoding."""
    order = backtracking.decision_order(run)
    step_of = np.empty(len(fixed), np.int64)
    step_of[order] = np.arange(len(order))
    found: list[Ints] = []
    candidates: list[tuple[float, int, int]] = []  # loss, the one it follows, its other state
    states, decided, loss = fixed.copy(), 0, 0.0
    while len(found) < count:
        losses = np.full(state_starts[-1], np.inf)
        backtracking.complete(run, states, decided, losses)
        yield states
        found.append(states)
        others, wanted = np.flatnonzero(losses < np.inf), count - len(found)
        if len(others) > wanted:
            others = others[np.argpartition(losses[others], wanted)[:wanted]]
        for other, extra_loss in zip(others.tolist(), losses[others].tolist(), strict=True):
            heapq.heappush(candidates, (loss + extra_loss, len(found) - 1, other))
        if len(candidates) > 4 * count:
            candidates = heapq.nsmallest(wanted, candidates)
        if not candidates:
            return
        loss, parent, other = heapq.heappop(candidates)
        variable = state_starts.searchsorted(other, side="right") - 1
        states, decided = found[parent].copy(), step_of[variable] + 1
        states[variable] = other - state_starts[variable]
