"""What the stages of a search for the most probable assignment share: the best so far."""

from __future__ import annotations

import time
from functools import cached_property
from typing import TYPE_CHECKING, NoReturn, Self

import numpy as np

from mrf.engine import tables
from mrf.engine.adjacency import Adjacency
from mrf.engine.factors import Ints
from mrf.errors import ZeroProbabilityError
from mrf.inference.query import Query
from mrf.inference.results import Convergence, Solution
from mrf.progress import progress_bar

if TYPE_CHECKING:
    from tqdm import tqdm

ROUNDING = 1e-12  # of a sum of logs, relative to the size of its terms
_SECONDS_WITHOUT_BAR = 0.2


class Incumbent:
    """The best assignment so far and the lowest bound so far. A `with` block shows progress."""

    def __init__(self, query: Query) -> None:
        self.query, self.upper_bound = query, np.inf
        self._start, self._rounding = time.monotonic(), 0.0
        self._bar: tqdm[NoReturn] | None = None

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *exception: object) -> None:
        if self._bar is not None:
            self._bar.close()

    @cached_property
    def states(self) -> Ints:
        return np.maximum(self.query.fixed, 0)

    @cached_property
    def log_score(self) -> float:
        return self._score(self.states)

    @cached_property
    def adjacency(self) -> Adjacency:
        return Adjacency(self.query.factors)

    @property
    def gap(self) -> float:
        return self.upper_bound - self.log_score

    @property
    def proven(self) -> bool:
        return self.gap <= self._rounding

    def is_open(self) -> bool:
        """Whether there is still something to find, and time to find it."""
        if self._bar is not None:
            self._bar.set_postfix(score=self.log_score, bound=self.upper_bound, refresh=False)
            self._bar.update()
        elif time.monotonic() - self._start > _SECONDS_WITHOUT_BAR:
            self._bar = progress_bar("searching", unit=" rounds")
        return not self.proven and self.query.time_left > 0

    def offer(self, states: Ints) -> bool:
        """Keep a copy of an assignment unless it is worse. Returns whether it is better."""
        log_score, before = self._score(states), self.log_score
        if log_score >= before:
            self.states, self.log_score = states.copy(), log_score
        return log_score > before

    def bound(self, upper_bound: float, magnitude: float = 0) -> None:
        """Note that nothing beats both the incumbent and a sum whose terms have this magnitude."""
        if max(upper_bound, self.log_score) == -np.inf:
            raise ZeroProbabilityError
        if upper_bound < self.upper_bound:
            self.upper_bound, self._rounding = upper_bound, ROUNDING * (1 + magnitude)

    def solution(self, method: str, doubt: str | None = None) -> Solution:
        """The result, with the reason why its method has not converged, if there is one."""
        bound = None if self.proven else self.upper_bound
        solution = Solution(self.query.variables, self.states, self.log_score, method, bound)
        if self.log_score == -np.inf:
            doubt = "it found no assignment with a positive weight; try method='exact'"
        solution.convergence = Convergence(doubt)
        return solution

    def _score(self, states: Ints) -> float:
        return float(tables.log_scores(self.query.factors, states[None])[0])
