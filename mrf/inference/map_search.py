"""The search for the most probable assignment behind the methods "exact" and "auto".

It tries what is cheapest first: a graph cut, a small junction tree, the dual bound with the
assignments that it suggests, and exact search in what that bound leaves open.
"""

from __future__ import annotations

from contextlib import suppress

import numpy as np

from mrf.engine.dual import Dual
from mrf.engine.factors import Factors
from mrf.engine.workers import worker_count
from mrf.errors import IntractableError, ModelError
from mrf.inference.dual_ascent import DualAscent, start_dual
from mrf.inference.expansion import attractive_network, expand
from mrf.inference.graph_cut import cut_if_possible
from mrf.inference.hard_core import close_gap, is_affordable
from mrf.inference.incumbent import Incumbent
from mrf.inference.junction_tree import JunctionTree
from mrf.inference.local_search import Climb
from mrf.inference.query import Query
from mrf.inference.results import Solution

DUAL_STEPS = 4e9  # without a time limit; a step takes about a nanosecond
_MOST_SWEEPS = 5000
_LOCAL_STEPS = 3e7
_CHEAP_WORK, _CHEAP_SWEEPS = 1e6, 30  # a tree is cheap up to this work, plus these sweeps'
_FEWEST_TO_CUT = 64  # variables
_FEWEST_TO_EXPAND = 1000
_EXPANSION_PASSES = 2


def proven_best(query: Query) -> Solution:
    """The most probable assignment, or an `IntractableError` when the default budget is spent."""
    best = _search(query, None)
    if isinstance(best, Solution):
        return best
    if not best.proven:
        raise IntractableError(
            "no junction tree fits in memory_limit, and the search ended its default budget with "
            f"the best log score between {best.log_score:.9g} and {best.upper_bound:.9g}. Use "
            "method='auto' for the best assignment that a time limit allows, or raise memory_limit"
        )
    return best.solution("exact")


def best_within(query: Query, time_limit: float | None) -> Solution:
    """The best assignment found in `time_limit` seconds, with the lowest bound found.

    It returns as soon as it has a proof. Without a time limit it has the budget of `proven_best`,
    which is counted in steps, so that the result repeats.
    """
    best = _search(query, time_limit)
    if isinstance(best, Solution):
        return best
    return best.solution("exact" if best.proven else "local_search")


def _search(query: Query, time_limit: float | None) -> Solution | Incumbent:
    with Incumbent(query, time_limit) as best:
        if _may_have_cycles(query) and (solution := cut_if_possible(query, best.is_open)):
            return solution
        tree = JunctionTree.search(query, runs=0)
        if _is_cheap(tree) and is_affordable(tree, max(best.seconds_left, 0.1)):
            return Solution.scored(query, tree.maximise(query.fixed)[1], "exact")
        if not _may_have_cycles(query) and (solution := cut_if_possible(query, best.is_open)):
            return solution
        _search_widely(best, tree)
    return best


def _search_widely(best: Incumbent, tree: JunctionTree) -> None:
    """An affordable `tree` is the last resort, and limits what is spent on avoiding it."""
    climb, spare = Climb(best), tree.work / 4 if is_affordable(tree, best.seconds_left) else np.inf
    try:
        dual = start_dual(best)
    except IntractableError:
        climb.descend()
    else:
        _tighten(best, dual, climb, spare)
        if best.is_open():
            has_spare_core = best.is_timed and worker_count(best.query.n_jobs) > 1
            close_gap(best, dual, climb.advance if has_spare_core else best.is_open)
    if best.is_open() and is_affordable(tree, best.seconds_left):
        best.offer(tree.maximise(best.query.fixed)[1])
        best.bound(best.log_score)
    while best.is_timed and best.is_open():
        climb.advance()


def _tighten(best: Incumbent, dual: Dual, climb: Climb, steps: float) -> None:
    """Lower the bound and raise the score, by up to `steps` each. It leaves half of the time."""
    sweep_steps, time_to_leave = _sweep_steps(best.query.factors), 0.0
    if best.is_timed:
        time_to_leave = best.seconds_left / 2
    else:
        steps = min(steps, DUAL_STEPS)
    DualAscent(max_iterations=2).ascend(best, dual, climb)
    if steps >= DUAL_STEPS and len(best.states) >= _FEWEST_TO_EXPAND and best.is_open():
        with suppress(ModelError, IntractableError):
            expand(best, attractive_network(best.query), _EXPANSION_PASSES)
    if best.is_open():
        sweeps = int(min(steps / sweep_steps, _MOST_SWEEPS))
        DualAscent(sweeps, tolerance=1e-3).ascend(best, dual, climb, time_to_leave)
    while best.is_open() and climb.sweeps * sweep_steps < min(steps, _LOCAL_STEPS):
        climb.advance()


def _may_have_cycles(query: Query) -> bool:
    """Whether a model is more than tiny, and has more links than a forest. It reads no array."""
    factors, count = query.factors, len(query.fixed)
    return count >= _FEWEST_TO_CUT and len(factors.scope_variables) - factors.factor_count >= count


def _is_cheap(tree: JunctionTree) -> bool:
    if tree.width <= 1 or tree.work <= _CHEAP_WORK:
        return True
    return tree.work <= _CHEAP_SWEEPS * _sweep_steps(tree.query.factors)


def _sweep_steps(factors: Factors) -> float:
    """About what a sweep of the dual costs."""
    entries = np.diff(factors.table_starts)[factors.table_ids].sum(dtype=float)
    shares = factors.cardinalities[factors.scope_variables].sum(dtype=float)
    return float(entries + 2 * shares + 20 * len(factors.scope_variables) + 2000)
