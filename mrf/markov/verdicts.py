"""Statements of independence, verdicts on them, and the witnesses of failure."""

from __future__ import annotations

import math
from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any

from mrf.errors import ModelError


@dataclass(frozen=True, repr=False)
class Independence:
    """The statement that the variables `a` are independent of `b`, given `given`.

    Examples
    --------
    >>> Independence(("x",), ("y", "z"), ("w",))
    x ⊥ {y, z} | w
    """

    a: tuple[Any, ...]
    b: tuple[Any, ...]
    given: tuple[Any, ...] = ()

    def __repr__(self) -> str:
        condition = f" | {_set(self.given)}" if self.given else ""
        return f"{_set(self.a)} ⊥ {_set(self.b)}{condition}"


@dataclass(frozen=True, repr=False)
class Witness:
    """An assignment at which two numbers that should be equal are not.

    For a statement, `left` is P(a, b | c) and `right` is P(a | c) P(b | c). Where only the
    factorisation fails, `statement` is None, `left` is the assignment's probability, and `right`
    is what the cliques make of it. Printing a witness explains it.
    """

    statement: Independence | None
    assignment: dict[Any, Any]
    log_left: float
    log_right: float
    explanation: str

    @property
    def left(self) -> float:
        return math.exp(self.log_left)

    @property
    def right(self) -> float:
        return math.exp(self.log_right)

    def __repr__(self) -> str:
        return self.explanation


@dataclass(frozen=True, repr=False)
class Verdict:
    """Whether something holds. It is truthy if so, and has a `witness` if not.

    `deviation` is the largest |left - right| / max(left, right) that was met, from 0 to 1.
    """

    deviation: float
    witness: Witness | None = None

    def __bool__(self) -> bool:
        return self.witness is None

    def __repr__(self) -> str:
        outcome = f"{'holds' if self else 'fails'} (deviation {self.deviation:.2g})"
        return outcome if self else f"{outcome}: {self.witness}"

    def __and__(self, other: Verdict) -> Verdict:
        """Both at once, with this one's witness if it has any."""
        return Verdict(max(self.deviation, other.deviation), self.witness or other.witness)


class FactorizationError(ModelError):
    """A distribution is not a product over a graph's cliques. `witness` shows why."""

    def __init__(self, witness: Witness) -> None:
        super().__init__(witness)
        self.witness = witness

    def __str__(self) -> str:
        return f"the distribution does not factorise over the graph: {self.witness}"


def event(assignment: Mapping[Any, Any], given: Mapping[Any, Any]) -> str:
    """A probability in the form P(a=0, b=1 | c=0)."""
    sides = (", ".join(map(_equation, side.items())) for side in (assignment, given) if side)
    return f"P({' | '.join(sides)})"


def told_apart(log_left: float, log_right: float) -> tuple[str, str]:
    """Two probabilities, with as many digits as it takes to show that they differ."""
    gap = abs(log_left - log_right)
    digits = 2 - math.floor(math.log10(gap)) if 1e-13 < gap < 0.01 else 4
    left, right = (
        f"exp({log:.{digits + 4}g})" if -math.inf < log < -700 else f"{math.exp(log):.{digits}g}"
        for log in (log_left, log_right)
    )
    return left, right


def _equation(item: tuple[Any, Any]) -> str:
    name, state = item
    return f"X{name}={state}" if isinstance(name, int) else f"{name}={state}"


def _set(names: tuple[Any, ...]) -> str:
    return str(names[0]) if len(names) == 1 else f"{{{', '.join(map(str, names))}}}"
