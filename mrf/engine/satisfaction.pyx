"""Finding an assignment that no zero forbids, or proving that there is none.

The search is depth first: give a variable a state, or else remove that state. A factor with one
variable left removes the states that it forbids. The next variable is the one with the fewest
states for each conflict that it was part of (Boussemart, Hemery, Lecoutre and Sais, ECAI 2004).
"""

from cpython.exc cimport PyErr_CheckSignals
from libc.math cimport INFINITY
from libc.stdint cimport int32_t, int64_t, uint8_t

from mrf.engine.adjacency cimport Adjacency
from mrf.engine.buffers cimport address, doubles, flags, ints
from mrf.engine.factor_view cimport FactorView, arity_of, log_weight, scope_of, view_factors

import numpy as np

cdef enum:
    NONE = -1
    UNSURE = 2  # besides False and True
    ROUND_STEPS = 1 << 22  # between two looks for Ctrl-C


cdef struct Value:
    int32_t variable
    int32_t state


cdef struct Decision:
    Value value
    int64_t trail_size


cdef struct Search:
    FactorView view
    const int64_t* state_starts
    const double* costs
    double* conflicts
    uint8_t* alive
    int32_t* sizes  # how many states each variable has left
    int32_t* states  # NONE until a variable's last state has been propagated
    int32_t* pending  # variables with one state left, which have not been
    int64_t pending_count
    Value* trail  # of removed states
    int64_t trail_size
    Decision* decisions
    int64_t steps


def satisfy(factors, Adjacency adjacency, costs, conflicts, states, int64_t steps):
    """Fill `states` and return True, or return False if that cannot be done, or None if unsure.

    States are tried by rising `costs`, where inf forbids; those must cover the evidence and the
    factors on one variable. `conflicts` counts for each variable, and guides the next call.
    """
    cdef Search search
    view_factors(&search.view, factors)
    cdef int64_t count = search.view.variable_count
    alive, sizes = np.ones(len(costs), bool), factors.cardinalities.copy()
    pending, trail = np.empty(count, np.int32), np.empty(len(costs) * sizeof(Value), np.uint8)
    decisions = np.empty(count * sizeof(Decision), np.uint8)
    search.state_starts, search.costs = adjacency.state_starts, doubles(costs)
    search.conflicts, search.alive = doubles(conflicts), flags(alive)
    search.sizes, search.states, search.pending = ints(sizes), ints(states), ints(pending)
    search.trail, search.decisions = <Value*>address(trail, 1), <Decision*>address(decisions, 1)
    search.pending_count = search.trail_size = search.steps = 0
    cdef int found
    with nogil:
        found = descend(&search, adjacency, steps) if start(&search) else 0
    return None if found == UNSURE else bool(found)


cdef bint start(Search* search) noexcept nogil:
    cdef int32_t variable, state
    for variable in range(search.view.variable_count):
        search.states[variable] = NONE
        if search.sizes[variable] == 1:
            await_propagation(search, variable)
        for state in range(search.view.cardinalities[variable]):
            if search.costs[search.state_starts[variable] + state] == INFINITY:
                if not remove(search, Value(variable, state)):
                    return False
    return True


cdef int descend(Search* search, Adjacency adjacency, int64_t steps) except -1 nogil:
    cdef int64_t depth = 0, next_look = ROUND_STEPS
    cdef int32_t variable, state
    cdef Value value
    while search.steps < steps:
        if not propagate(search, adjacency):
            if depth == 0:
                return False
            depth -= 1
            undo(search, search.decisions[depth].trail_size)
            remove(search, search.decisions[depth].value)
        else:
            variable = most_constrained(search)
            if variable == NONE:
                return True
            value = Value(variable, cheapest_state(search, variable))
            search.decisions[depth], depth = Decision(value, search.trail_size), depth + 1
            for state in range(search.view.cardinalities[variable]):
                if state != value.state and is_alive(search, variable, state):
                    remove(search, Value(variable, state))
        if search.steps > next_look:
            next_look += ROUND_STEPS
            with gil:
                PyErr_CheckSignals()
    return UNSURE


cdef inline bint is_alive(const Search* search, int32_t variable, int32_t state) noexcept nogil:
    return search.alive[search.state_starts[variable] + state]


cdef inline void await_propagation(Search* search, int32_t variable) noexcept nogil:
    search.pending[search.pending_count] = variable
    search.pending_count += 1


cdef inline bint remove(Search* search, Value value) noexcept nogil:
    """Remove a live state, and return whether its variable has any left."""
    search.alive[search.state_starts[value.variable] + value.state] = False
    search.trail[search.trail_size] = value
    search.trail_size += 1
    search.sizes[value.variable] -= 1
    if search.sizes[value.variable] == 1:
        await_propagation(search, value.variable)
    return search.sizes[value.variable] > 0


cdef inline void undo(Search* search, int64_t trail_size) noexcept nogil:
    cdef Value value
    search.pending_count = 0
    while search.trail_size > trail_size:
        search.trail_size -= 1
        value = search.trail[search.trail_size]
        search.alive[search.state_starts[value.variable] + value.state] = True
        search.sizes[value.variable] += 1
        search.states[value.variable] = NONE


cdef bint propagate(Search* search, Adjacency adjacency) noexcept nogil:
    """Settle the pending variables. Returns False at a conflict."""
    cdef int64_t index
    cdef int32_t variable
    while search.pending_count > 0:
        search.pending_count -= 1
        variable = search.pending[search.pending_count]
        search.states[variable] = cheapest_state(search, variable)
        for index in range(adjacency.starts[variable], adjacency.starts[variable + 1]):
            if not check_forward(search, adjacency.links[index].factor):
                return False
    return True


cdef inline bint check_forward(Search* search, int64_t factor) noexcept nogil:
    """If a factor has one unsettled variable, remove the states that it forbids."""
    cdef const int32_t* scope = scope_of(&search.view, factor)
    cdef int64_t axis, arity = arity_of(&search.view, factor)
    cdef int32_t state, last = NONE
    search.steps += arity
    for axis in range(arity):
        if search.states[scope[axis]] == NONE:
            if last != NONE:
                return True
            last = scope[axis]
    if last == NONE:
        return True
    for state in range(search.view.cardinalities[last]):
        search.states[last] = state
        if is_alive(search, last, state):
            search.steps += arity
            if log_weight(&search.view, factor, search.states) == -INFINITY:
                remove(search, Value(last, state))
    search.states[last] = NONE
    for axis in range(arity if search.sizes[last] == 0 else 0):
        search.conflicts[scope[axis]] += 1
    return search.sizes[last] > 0


cdef inline int32_t most_constrained(Search* search) noexcept nogil:
    cdef int32_t variable, best = NONE
    cdef double pressure, highest = -1
    search.steps += search.view.variable_count
    for variable in range(search.view.variable_count):
        if search.states[variable] == NONE:
            pressure = search.conflicts[variable] / search.sizes[variable]
            if pressure > highest:
                best, highest = variable, pressure
    return best


cdef inline int32_t cheapest_state(const Search* search, int32_t variable) noexcept nogil:
    cdef const double* costs = search.costs + search.state_starts[variable]
    cdef int32_t state, best = NONE
    for state in range(search.view.cardinalities[variable]):
        if is_alive(search, variable, state) and (best == NONE or costs[state] < costs[best]):
            best = state
    return best
