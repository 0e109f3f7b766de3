"""What the questions return."""

from __future__ import annotations

from collections.abc import Hashable, Sequence
from functools import cached_property
from typing import Any, Protocol

import numpy as np

from mrf.engine import tables
from mrf.engine.factors import Floats, Ints, starts_of
from mrf.errors import ModelError
from mrf.inference.query import Query
from mrf.model.variables import Variables


class Details(Protocol):
    """The parts of a posterior that a method works out only when they are asked for."""

    def joint(self, scope: list[int]) -> Floats:
        """The joint distribution of two or more variables, with its axes in that order."""

    def entropy(self) -> float: ...


class Posterior:
    """The distribution of a model's variables given the evidence.

    Attributes
    ----------
    log_z : float
        The log of the total weight of the assignments that agree with the evidence.
    method : str
        The name of the method that was used.
    exact, converged : bool
    log_z_bounds : (float, float)
        Proven lower and upper bounds on the true log Z; infinite where there is none.
    """

    def __init__(
        self,
        variables: Variables,
        log_z: float,
        flat_marginals: Floats,
        details: Details,
        method: str,
        *,
        exact: bool = True,
        converged: bool = True,
        log_z_bounds: tuple[float, float] = (-np.inf, np.inf),
    ) -> None:
        self._variables, self._flat, self._details = variables, flat_marginals, details
        self.log_z, self.method, self.exact, self.converged = log_z, method, exact, converged
        self.log_z_bounds = (log_z, log_z) if exact else log_z_bounds

    @property
    def variables(self) -> Sequence[Any]:
        """The variables' names, in the order of the rows of `marginals`."""
        return self._variables.names

    def states(self, name: Hashable) -> Sequence[Any]:
        """A variable's state labels, in the order of its marginal."""
        return self._variables.labels(self._variables.index(name))

    def marginal(self, *names: Hashable) -> Floats:
        """One variable's distribution, or the joint of several with its axes in the order asked."""
        if len(names) == 1:
            index = self._variables.index(names[0])
            return self._flat[self._starts[index] : self._starts[index + 1]].copy()
        if not names:
            raise ModelError("marginal needs at least one variable; `marginals` has them all")
        return self._details.joint(self._variables.scope(names))

    @cached_property
    def marginals(self) -> Floats:
        """Every variable's distribution: a read-only (variables, most states), padded with 0."""
        counts = self._variables.cardinalities
        shape = len(counts), int(counts.max(initial=0))
        if shape[0] * shape[1] == self._flat.size:
            padded = self._flat.reshape(shape)
        else:
            padded = np.zeros(shape)
            padded[np.arange(shape[1]) < counts[:, None]] = self._flat
        padded.flags.writeable = False
        return padded

    @cached_property
    def entropy(self) -> float:
        """The entropy of the joint distribution, in nats."""
        return self._details.entropy()

    @cached_property
    def _starts(self) -> Any:
        return starts_of(self._variables.cardinalities)

    def __repr__(self) -> str:
        about = f"{len(self._variables)} variables, {self.method}"
        return f"<Posterior: {about}, log Z = {self.log_z:.6g}>"


class Solution:
    """An assignment and its score.

    Attributes
    ----------
    states : array of int
        State indices, in the order of `variables`.
    log_score : float
        The log of the assignment's weight, soft evidence included.
    optimal : bool
        Whether it is proven that no assignment scores higher.
    upper_bound : float
        A proven bound on the best score.
    method : str
    """

    def __init__(
        self,
        variables: Variables,
        states: Ints,
        log_score: float,
        method: str,
        upper_bound: float | None = None,
    ) -> None:
        self._variables, self.states = variables, states
        self.log_score, self.method = log_score, method
        self.upper_bound = log_score if upper_bound is None else upper_bound
        self.optimal = self.upper_bound <= log_score

    @classmethod
    def scored(
        cls, query: Query, states: Ints, method: str, upper_bound: float | None = None
    ) -> Solution:
        """An assignment of all variables, scored by the model. With no bound, it is the best."""
        log_score = float(tables.log_scores(query.factors, states[None])[0])
        return cls(query.variables, states, log_score, method, upper_bound)

    @property
    def variables(self) -> Sequence[Any]:
        """The names of the variables that it assigns."""
        return self._variables.names

    @cached_property
    def assignment(self) -> dict[Any, Any]:
        """Each variable's state label, by name."""
        return self._variables.decode(self.states)

    def __repr__(self) -> str:
        shown = repr(self.assignment) if len(self.states) <= 8 else f"{len(self.states)} variables"
        return f"<Solution {shown}: log score {self.log_score:.6g}>"


def ranked(query: Query, assignments: list[Ints], method: str) -> list[Solution]:
    """The best assignments as solutions, best first, each bounded by the first."""
    scores = tables.log_scores(query.factors, np.array(assignments)).tolist()
    pairs = sorted(zip(scores, assignments, strict=True), key=lambda pair: -pair[0])
    return [Solution(query.variables, states, s, method, pairs[0][0]) for s, states in pairs]


def partial_solution(
    query: Query, scope: list[int], states: Ints, log_score: float, method: str
) -> Solution:
    """The best states of some variables, the others being summed out."""
    return Solution(Variables(query.variables.states(scope)), states, log_score, method)
