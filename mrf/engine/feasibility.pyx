"""Backtracking with arc consistency, for an assignment that no factor forbids."""

cimport cython
from libc.math cimport INFINITY
from libc.stdint cimport int32_t, int64_t, uint8_t

from mrf.engine.adjacency cimport Adjacency
from mrf.engine.buffers cimport doubles, flags, ints, longs
from mrf.engine.factor_view cimport DENSE, FactorView, arity_of, scope_of, values_of, view_factors
from mrf.engine.rows cimport entry_count

import numpy as np


def constraints(factors):
    """Flag the factors that have a zero and two or more variables."""
    cdef FactorView view
    view_factors(&view, factors)
    has_zero = np.zeros(view.table_count, bool)
    cdef uint8_t* found = flags(has_zero)
    cdef int64_t table, entry
    for table in range(view.table_count):
        for entry in range(view.table_starts[table], view.table_starts[table + 1]):
            found[table] |= view.table_kinds[table] == DENSE and view.values[entry] == -INFINITY
    return has_zero[factors.table_ids] & (np.diff(factors.scope_starts) > 1)


cdef struct Decision:
    int64_t position  # of the variable in the order
    int64_t state
    int64_t trail_size  # before it


@cython.final
cdef class Backtracking:
    """One search. States are numbered end to end, and those with a preference of -inf are out.

    `conflicts` gains 1 for each variable of a factor whenever that factor ends a branch.
    """

    cdef FactorView view
    cdef Adjacency adjacency
    cdef const uint8_t* hard
    cdef const double* preferences
    cdef int64_t* conflicts
    cdef uint8_t* alive
    cdef uint8_t* supported
    cdef uint8_t* waiting
    cdef int32_t* pending  # the waiting factors
    cdef int64_t* trail  # the states removed, in order
    cdef Decision* decisions
    cdef int64_t pending_count, trail_size
    cdef readonly int64_t effort
    cdef readonly bint exhausted  # so there is no such assignment
    cdef list arrays

    def __init__(self, Adjacency adjacency, factors, hard, preferences, conflicts):
        view_factors(&self.view, factors)
        self.adjacency = adjacency
        alive, waiting = preferences > -np.inf, hard.copy()
        pending = np.argsort(~hard, kind="stable").astype(np.int32)
        supported, trail = np.zeros_like(alive), np.empty(len(alive), np.int64)
        decisions = np.empty(3 * self.view.variable_count, np.int64)
        self.arrays = [
            factors, hard, preferences, conflicts, alive, waiting, pending, supported, trail,
            decisions,
        ]
        self.hard, self.preferences = flags(hard), doubles(preferences)
        self.conflicts, self.alive, self.waiting = longs(conflicts), flags(alive), flags(waiting)
        self.pending, self.pending_count = ints(pending), np.count_nonzero(hard)
        self.supported, self.trail = flags(supported), longs(trail)
        self.decisions = <Decision*>longs(decisions)

    def run(self, order, int64_t most_conflicts, states):
        """Decide all variables in `order`, and say whether `states` now holds an assignment."""
        cdef const int32_t* variables = ints(order)
        cdef int32_t* chosen = ints(states)
        cdef bint found
        with nogil:
            found = search(self, variables, most_conflicts, chosen)
        return found


cdef bint search(
    Backtracking b, const int32_t* order, int64_t most_conflicts, int32_t* states
) noexcept nogil:
    cdef const int64_t* starts = b.adjacency.state_starts
    cdef int64_t depth = 0, position = 0, state, best
    cdef int32_t variable
    while True:
        if not propagate(b):
            most_conflicts -= 1
            b.exhausted = depth == 0
            if b.exhausted or most_conflicts < 0:
                return False
            depth -= 1
            while b.trail_size > b.decisions[depth].trail_size:
                b.trail_size -= 1
                b.alive[b.trail[b.trail_size]] = True
            position = b.decisions[depth].position
            remove(b, order[position], b.decisions[depth].state)
            continue
        if position == b.view.variable_count:
            return True
        variable, best = order[position], -1
        for state in range(starts[variable], starts[variable + 1]):
            if b.alive[state] and (best < 0 or b.preferences[state] > b.preferences[best]):
                best = state
        if best < 0:
            b.exhausted = True
            return False
        states[variable] = best - starts[variable]
        b.decisions[depth] = Decision(position, best, b.trail_size)
        for state in range(starts[variable], starts[variable + 1]):
            if b.alive[state] and state != best:
                remove(b, variable, state)
        depth += b.trail_size > b.decisions[depth].trail_size  # a forced state is no decision
        position += 1


cdef void remove(Backtracking b, int32_t variable, int64_t state) noexcept nogil:
    cdef int64_t link
    cdef int32_t factor
    b.alive[state], b.trail[b.trail_size] = False, state
    b.trail_size += 1
    for link in range(b.adjacency.starts[variable], b.adjacency.starts[variable + 1]):
        factor = b.adjacency.links[link].factor
        if b.hard[factor] and not b.waiting[factor]:
            b.waiting[factor], b.pending[b.pending_count] = True, factor
            b.pending_count += 1


cdef bint propagate(Backtracking b) noexcept nogil:
    cdef bint consistent = True
    cdef int32_t factor
    while b.pending_count:
        b.pending_count -= 1
        factor = b.pending[b.pending_count]
        consistent = consistent and revise(b, factor)
        b.waiting[factor] = False
    return consistent


cdef bint revise(Backtracking b, int32_t factor) noexcept nogil:
    """Remove the states that a factor no longer supports, and say whether it supports any."""
    cdef const int32_t* scope = scope_of(&b.view, factor)
    cdef const int64_t* starts = b.adjacency.state_starts
    cdef int64_t axis, state, arity = arity_of(&b.view, factor)
    cdef bint possible = mark_support(
        b, scope, arity, values_of(&b.view, factor), entry_count(&b.view, factor)
    )
    for axis in range(arity):
        b.conflicts[scope[axis]] += not possible
        for state in range(starts[scope[axis]], starts[scope[axis] + 1] if possible else 0):
            if b.alive[state] and not b.supported[state]:
                remove(b, scope[axis], state)
            b.supported[state] = False
    return possible


cdef bint mark_support(
    Backtracking b, const int32_t* scope, int64_t arity, const double* logs, int64_t size
) noexcept nogil:
    b.effort += 1
    if arity == 0:
        return logs[0] > -INFINITY
    cdef int64_t state, first = b.adjacency.state_starts[scope[0]]
    cdef bint found = False
    size //= b.view.cardinalities[scope[0]]
    for state in range(b.view.cardinalities[scope[0]]):
        if b.alive[first + state]:
            if mark_support(b, scope + 1, arity - 1, logs + state * size, size):
                found = b.supported[first + state] = True
    return found
