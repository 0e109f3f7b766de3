"""Finding states that zeros rule out, and cutting them from the tables.

States are flagged in one array, each variable's from its place in `state_starts` on.
"""

from libc.math cimport INFINITY
from libc.stdint cimport int32_t, int64_t, uint8_t

from mrf.engine.buffers cimport doubles, flags, ints, longs
from mrf.engine.factor_view cimport (
    DENSE,
    FactorView,
    arity_of,
    kind_of,
    log_weight,
    scope_of,
    view_factors,
)

import numpy as np

cdef enum:
    MOST_SWEEPS = 64  # pruning only saves time, so it need not run to the end


cdef struct Walk:  # over the joint states of one factor that are alive
    FactorView view
    const int64_t* starts
    uint8_t* alive
    int32_t* states


def prune(factors, state_starts, alive):
    """Clear the flag of each state that some factor allows with no flagged states of the others.

    Returns False if a variable is left with none.
    """
    cdef Walk walk
    states, changes = np.zeros((2, len(factors.cardinalities)), np.int32)
    support = np.zeros(len(alive), np.uint8)
    start_walk(&walk, factors, state_starts, alive, states)
    cdef int32_t* changed = ints(changes)  # the sweep after the one that last changed a variable
    cdef uint8_t* supported = flags(support)
    cdef int64_t sweep, step, factor
    cdef int lost, busy
    with nogil:
        for sweep in range(MOST_SWEEPS):
            busy = False
            for step in range(walk.view.factor_count):
                factor = walk.view.factor_count - 1 - step if sweep % 2 else step
                if kind_of(&walk.view, factor) == DENSE and is_due(&walk, factor, changed, sweep):
                    lost = revise(&walk, factor, supported, changed, sweep + 1)
                    if lost < 0:
                        with gil:
                            return False
                    busy |= lost
            if not busy:
                break
    return True


def restrict_tables(factors, state_starts, alive, chosen, int64_t size):
    """The entries of the `chosen` factors' tables whose states are all alive, end to end."""
    cdef Walk walk
    states, values = np.zeros(len(factors.cardinalities), np.int32), np.empty(size)
    start_walk(&walk, factors, state_starts, alive, states)
    cdef const int64_t* factor = longs(chosen)
    cdef double* value = doubles(values)
    cdef int64_t index, count = len(chosen)
    cdef bint more
    with nogil:
        for index in range(count):
            more = first_entry(&walk, factor[index])
            while more:
                value[0] = log_weight(&walk.view, factor[index], walk.states)
                value, more = value + 1, next_entry(&walk, factor[index])
    return values


cdef int start_walk(Walk* walk, factors, state_starts, alive, states) except -1:
    walk.starts, walk.alive, walk.states = longs(state_starts), flags(alive), ints(states)
    return view_factors(&walk.view, factors)


cdef bint is_due(Walk* walk, int64_t factor, const int32_t* changed, int sweep) noexcept nogil:
    cdef int64_t axis
    for axis in range(arity_of(&walk.view, factor)):
        if changed[scope_of(&walk.view, factor)[axis]] >= sweep:
            return True
    return False


cdef int revise(
    Walk* walk, int64_t factor, uint8_t* supported, int32_t* changed, int sweep
) noexcept nogil:
    """Keep the states that a factor supports. Returns whether it lost any, or -1 if it has none."""
    cdef const int32_t* scope = scope_of(&walk.view, factor)
    cdef int64_t axis, state, arity = arity_of(&walk.view, factor)
    cdef bint possible = False, lost = False, more = first_entry(walk, factor)
    while more:
        if log_weight(&walk.view, factor, walk.states) > -INFINITY:
            possible = True
            for axis in range(arity):
                supported[walk.starts[scope[axis]] + walk.states[scope[axis]]] = True
        more = next_entry(walk, factor)
    for axis in range(arity):
        for state in range(walk.starts[scope[axis]], walk.starts[scope[axis] + 1]):
            if walk.alive[state] and not supported[state]:
                walk.alive[state], changed[scope[axis]], lost = False, sweep, True
            supported[state] = False
    return lost if possible else -1


cdef inline bint seek(Walk* walk, int32_t variable, int32_t state) noexcept nogil:
    """Give a variable its first live state from `state` on, if there is one."""
    while state < walk.view.cardinalities[variable]:
        if walk.alive[walk.starts[variable] + state]:
            walk.states[variable] = state
            return True
        state += 1
    return False


cdef inline bint first_entry(Walk* walk, int64_t factor) noexcept nogil:
    cdef int64_t axis
    for axis in range(arity_of(&walk.view, factor)):
        if not seek(walk, scope_of(&walk.view, factor)[axis], 0):
            return False
    return True


cdef inline bint next_entry(Walk* walk, int64_t factor) noexcept nogil:
    cdef int64_t axis
    cdef int32_t variable
    for axis in range(arity_of(&walk.view, factor) - 1, -1, -1):
        variable = scope_of(&walk.view, factor)[axis]
        if seek(walk, variable, walk.states[variable] + 1):
            return True
        seek(walk, variable, 0)
    return False
