"""Taking huge scores off a chain's best paths, without changing its distribution.

Users write -1e30 or the least float where they mean "never". While a path avoids these stand-ins
they do no harm. If every path has one, it rounds away the other scores in each sum that it joins.
"""

from __future__ import annotations

from typing import Any, NamedTuple

import numpy as np

from mrf.engine.chain import chains
from mrf.engine.chain.chain_scores import Scores
from mrf.engine.factors import Floats

_HUGE = 1e6  # beside a smaller score, the others keep ten decimals
_UNIT = 2.0**64  # of sums of huge scores, which would otherwise overflow


class Levelled(NamedTuple):
    """Scores in which all the paths of a sequence have lost the same amount.

    They may have a table for each edge where the given ones share one.
    """

    scores: Scores
    lost: Floats | None = None  # (sequences,) in units

    def restored(self, totals: Floats) -> Floats:
        """Each sequence's total of these scores, as that of the given ones."""
        if self.lost is None:
            return totals
        with np.errstate(over="ignore"):
            return (totals / _UNIT + self.lost) * _UNIT

    def beside(self, other: Levelled) -> Levelled:
        """The same, with what it lost counted from what the other did."""
        if other.lost is None:
            return self
        return self._replace(lost=-other.lost if self.lost is None else self.lost - other.lost)


def level(scores: Scores, n_jobs: int | None) -> Levelled:
    """The scores themselves, unless a best path has a huge one. Whole rows are lowered first."""
    if _avoids_huge(scores, n_jobs):
        return Levelled(scores)
    owners = np.arange(scores.count).repeat(np.diff(scores.starts))
    with np.errstate(over="ignore"):
        peaks = scores.emissions.max(axis=1)
        peaks[(peaks == -np.inf) | (abs(scores.emissions) < _HUGE).any(axis=1)] = 0
        lost = np.bincount(owners, peaks / _UNIT, scores.count).astype(np.float64)
        scores = scores._replace(emissions=scores.emissions - peaks[:, None])
        if not _avoids_huge(scores, n_jobs):
            scores, best = _relative_to_best(scores, n_jobs)
            lost[owners[scores.ends[1]]] += best
    return Levelled(scores, lost)


def _avoids_huge(scores: Scores, n_jobs: int | None) -> bool:
    low, high = chains.finite_range(scores)
    return high < _HUGE and bool(low > -_HUGE or (scores.maximise(n_jobs)[1] > -_HUGE).all())


def _relative_to_best(scores: Scores, n_jobs: int | None) -> tuple[Scores, Floats]:
    """Replace the huge scores by what each edge loses of them, beside the best way to its label.

    That is 0 along a best path. Also returns the best sum of each sequence that has tokens.
    """
    huge, mild = (
        Scores._make(
            [*(None if given is None else part(given) for given in scores[:4]), *scores[4:]]
        )
        for part in (_huge_part, _mild_part)
    )
    delta, left, lasts = huge.viterbi_table(n_jobs), scores.edge_tokens, scores.ends[1]
    endings = delta[lasts] + (0 if huge.stop is None else huge.stop)
    best = np.nan_to_num(endings.max(axis=1), neginf=0)
    # The terms are added in Viterbi's order, so that they round in the same way.
    tables = delta[left, :, None] + huge.transitions
    tables += huge.emissions[left + 1, None]
    tables -= np.nan_to_num(delta[left + 1, None], neginf=0)
    mild.emissions[lasts] += _UNIT * (endings - best[:, None])
    return mild._replace(transitions=_UNIT * tables + mild.transitions), best


def _huge_part(scores: Any) -> Floats:
    return np.where(abs(scores) < _HUGE, 0, scores / _UNIT)


def _mild_part(scores: Any) -> Floats:
    return np.where(abs(scores) < _HUGE, scores, 0)
