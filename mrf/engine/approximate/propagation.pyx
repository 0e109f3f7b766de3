# build: avx2
"""Belief propagation on any factor graph, in sums or maxima, with a share rho for each factor.

With log tables theta that the caller has divided by rho, and all terms as logs:

    belief_i = unary_i + sum_f rho_f message_fi
    cavity_if = belief_i - message_fi
    message_fi = log sum exp(theta_f + the cavities of the other variables of f)

A message is -inf only at a state that no assignment of positive weight has. The cavity of such a
state is taken as -inf too, which changes no belief and keeps NaN away.
"""

cimport cython
from libc.math cimport INFINITY, fabs
from libc.stdint cimport int32_t, int64_t
from libc.string cimport memcpy

from mrf.engine.adjacency cimport Link
from mrf.engine.approximate.factor_messages cimport send_all
from mrf.engine.approximate.wiring cimport Wiring
from mrf.engine.buffers cimport doubles, ints, longs
from mrf.engine.elementary cimport fast_exp, fast_log
from mrf.engine.exact.weights cimport Scale, Weights
from mrf.engine.factor_view cimport (
    DENSE,
    FactorView,
    arity_of,
    kind_of,
    scope_of,
    values_of,
    view_factors,
)
from mrf.engine.ranges cimport Range, bits_between, empty_range, widen
from mrf.engine.rows cimport entry_count, lower_to_zero, mean_log, peak_of, softmax, write_logs
from mrf.engine.semiring cimport (
    SAFE_BITS,
    LogSum,
    MaxPlus,
    SumProduct,
    best_state,
    fill,
    larger,
    scale,
)
from mrf.engine.structured cimport PairTable, pair_table, structured_range

import numpy as np

cdef enum:
    BLOCK = 512  # message entries that share one loop of exp and one of log

cdef double DEEPEST = 1e9  # times the largest log: no message of a tree is as low as that
cdef double NEGLIGIBLE = -40  # a state this unlikely may sink further in a converged run
cdef double TRUSTED = -550  # a sum of weights above exp(TRUSTED) lost nothing to underflow


cdef struct Block:  # consecutive factors, with arrays that are laid out as their messages are
    int64_t first
    int64_t stop
    double* cavities  # each lowered to a peak of 0
    double* peaks  # what it was lowered by, in the place of its first state
    double* fresh  # the messages that these cavities give
    double* spare
    double* scratch


@cython.final
cdef class Propagation:
    """Messages and beliefs. Calls on different spans may run in different threads."""

    cdef FactorView view
    cdef Wiring wiring
    cdef Weights weights  # None for max-product
    cdef const int64_t* state_starts
    cdef const double* unary
    cdef const double* shares  # NULL if all are 1
    cdef double* messages
    cdef double* beliefs
    cdef readonly double floor  # messages around a loop with zeros can sink for ever
    cdef tuple arrays

    def __init__(self, Wiring wiring, factors, Weights weights, unary, shares, messages, beliefs):
        view_factors(&self.view, factors)
        self.wiring, self.weights = wiring, weights
        self.state_starts = wiring.adjacency.state_starts
        self.arrays = factors, unary, shares, messages, beliefs
        self.unary, self.shares = doubles(unary), doubles(shares)
        self.messages, self.beliefs = doubles(messages), doubles(beliefs)
        self.floor = -INFINITY
        if factors.values.min(initial=0) == -INFINITY:
            sizes = np.abs(factors.values)
            self.floor = -DEEPEST * <double>sizes.max(initial=1, where=sizes < INFINITY)

    cdef object room(self, Block* block):
        """Point a block at new arrays, which last as long as the result does."""
        cdef int64_t size = BLOCK + self.wiring.most_message_size
        room = np.empty(4 * size + self.wiring.most_scratch)
        cdef double* start = doubles(room)
        block[0] = Block(
            0, 0, start, start + size, start + 2 * size, start + 3 * size, start + 4 * size
        )
        return room

    def gather(self, span, bint normalise=False):
        """Set some variables' beliefs, scaled to a peak or a sum of 1. Returns the log scale."""
        cdef int64_t variable, states, first = span[0], stop = span[1]
        cdef double log_scale = 0, log_sum
        cdef double* belief
        spare_array = np.empty(self.wiring.adjacency.most_states)
        cdef double* spare = doubles(spare_array)
        with nogil:
            for variable in range(first, stop):
                belief = self.beliefs + self.state_starts[variable]
                states = self.view.cardinalities[variable]
                add_up_belief(self, variable, belief)
                log_scale += lower_to_zero(belief, states)
                if normalise and log_scale > -INFINITY:
                    log_sum = softmax(belief, spare, states)
                    scale(<MaxPlus*>NULL, belief, -log_sum, states)
                    log_scale += log_sum
        return log_scale

    def send(self, span, double damping):
        """Update some factors' messages from the beliefs. Returns the largest change called for."""
        cdef Block block
        _room = self.room(&block)
        cdef int64_t stop = span[1]
        cdef double residual = 0
        block.stop = span[0]
        with nogil:
            while next_block(self, &block, stop):
                residual = larger(residual, accept(self, &block, damping))
        return residual

    def sweep(self, order, double damping):
        """As `send`, but each factor in turn, and the beliefs follow at once."""
        cdef Block block
        _room = self.room(&block)
        cdef const int32_t* factors = ints(order)
        cdef int64_t index, count = len(order)
        cdef double residual = 0
        with nogil:
            for index in range(count):
                one_factor(self, &block, factors[index])
                shift_beliefs(self, factors[index], -1)
                residual = larger(residual, accept(self, &block, damping))
                shift_beliefs(self, factors[index], 1)
        return residual

    def factor_terms(self, span, bint unsettled):
        """What some factors add to the log scale of normalised beliefs, for log Z and for a bound.

        Let r_fi be the fresh message less the stored one. A factor adds rho log E[exp r_fi] to the
        estimate. Summing out a forest from its leaves gains at most max r_fi at each factor, so
        rho times that gives an upper bound if the shares come from a mixture of forests.

        That estimate is stationary at a fixed point, but unbounded far from one. If the messages
        are `unsettled`, it is made the Bethe free energy of the beliefs.
        """
        cdef Block block
        _room = self.room(&block)
        cdef int64_t factor, stop = span[1]
        cdef double estimate = 0, bound = 0
        block.stop = span[0]
        with nogil:
            while next_block(self, &block, stop):
                for factor in range(block.first, block.stop):
                    if arity_of(&self.view, factor) > 1:
                        add_terms(self, &block, factor, &estimate, &bound)
                        if unsettled:
                            estimate += share_of(self, factor) * mismatch(self, &block, factor)
        return estimate, bound

    def factor_beliefs(self, span, out, places):
        """Add each factor's belief to `out` from its place on, unless that is None.

        Returns the sum of the expected log weights.
        """
        cdef Block block
        _room = self.room(&block)
        cdef int64_t factor, entry, size = 1, first = span[0], stop = span[1]
        for factor in range(first, stop):
            size = max(size, entry_count(&self.view, factor))
        tables = np.empty(2 * size)
        cdef double* logs = doubles(tables)
        cdef double* belief = logs + size
        cdef double* target = doubles(out)
        cdef const int64_t* place = longs(places)
        cdef double expected = 0
        with nogil:
            for factor in range(first, stop):
                size = entry_count(&self.view, factor)
                write_logs(&self.view, factor, 1, logs)
                find_factor_belief(self, &block, factor, logs, belief)
                if target == NULL:
                    expected += share_of(self, factor) * mean_log(belief, logs, size)
                for entry in range(size if target != NULL else 0):
                    target[place[factor - first] + entry] += belief[entry]
        return expected

    def decode(self, order, states):
        """Give variables in turn their best state given those before. It spoils the beliefs."""
        cdef Block block
        _room = self.room(&block)
        cdef const int32_t* variables = ints(order)
        cdef int32_t* state = ints(states)
        cdef int64_t index, count = len(order)
        scores_array = np.empty(self.wiring.adjacency.most_states)
        cdef double* scores = doubles(scores_array)
        with nogil:
            for index in range(count):
                state[variables[index]] = decide(self, &block, variables[index], scores)


cdef inline double share_of(Propagation p, int64_t factor) noexcept nogil:
    return 1 if p.shares == NULL else p.shares[factor]


cdef inline int64_t place_in(Propagation p, const Block* block, int64_t factor) noexcept nogil:
    return p.wiring.message_starts[factor] - p.wiring.message_starts[block.first]


cdef inline void add_up_belief(Propagation p, int64_t variable, double* belief) noexcept nogil:
    cdef int64_t link, state, states = p.view.cardinalities[variable]
    cdef const double* row = p.unary + p.state_starts[variable]
    cdef double share
    for state in range(states):
        belief[state] = row[state]
    for link in range(p.wiring.adjacency.starts[variable], p.wiring.adjacency.starts[variable + 1]):
        row = p.messages + p.wiring.link_places[link]
        share = 1 if p.shares == NULL else p.shares[p.wiring.adjacency.links[link].factor]
        for state in range(states):
            belief[state] += share * row[state]


cdef void shift_beliefs(Propagation p, int64_t factor, double sign) noexcept nogil:
    """Add a factor's messages to the beliefs, or take them out."""
    cdef const double* message = p.messages + p.wiring.message_starts[factor]
    cdef int64_t axis, state, variable
    cdef double share = sign * share_of(p, factor)
    cdef double* belief
    for axis in range(arity_of(&p.view, factor)):
        variable = scope_of(&p.view, factor)[axis]
        belief = p.beliefs + p.state_starts[variable]
        for state in range(p.view.cardinalities[variable]):
            belief[state] += share * message[state] if message[state] > -INFINITY else -INFINITY
        if sign > 0:
            lower_to_zero(belief, p.view.cardinalities[variable])
        message += p.view.cardinalities[variable]


cdef bint next_block(Propagation p, Block* block, int64_t stop) noexcept nogil:
    """Move on to the next factors before `stop`, if any, and work out their fresh messages."""
    block.first = block.stop
    while block.stop < stop and place_in(p, block, block.stop) < BLOCK:
        block.stop += 1
    refresh(p, block)
    return block.stop > block.first


cdef inline void one_factor(Propagation p, Block* block, int64_t factor) noexcept nogil:
    block.first, block.stop = factor, factor + 1
    refresh(p, block)


cdef void refresh(Propagation p, Block* block) noexcept nogil:
    cdef int64_t factor, place, i, doubtful = 0, size = place_in(p, block, block.stop)
    cdef double* cavities = block.cavities
    cdef double* weights = block.spare
    cdef double* fresh = block.fresh
    cdef double trusted = TRUSTED
    for factor in range(block.first, block.stop):
        if arity_of(&p.view, factor) > 1:
            find_cavities(p, block, factor)
            if p.weights is None:
                send_logs(<MaxPlus*>NULL, p, block, factor)
    if p.weights is None:
        return
    for i in range(size):
        weights[i] = fast_exp(cavities[i])
    for factor in range(block.first, block.stop):
        if arity_of(&p.view, factor) > 1:
            place = place_in(p, block, factor)
            send_all(
                <SumProduct*>NULL,
                &p.view,
                factor,
                p.weights.values + p.view.table_starts[p.view.table_ids[factor]],
                weights + place,
                fresh + place,
                block.scratch,
            )
    for i in range(size):
        fresh[i] = fast_log(fresh[i])
        doubtful += fresh[i] < trusted
    for factor in range(block.first, block.stop if doubtful else 0):
        if arity_of(&p.view, factor) > 1 and may_have_underflowed(p, block, factor):
            send_logs(<LogSum*>NULL, p, block, factor)


ctypedef fused LogSemiring:
    LogSum
    MaxPlus


cdef void send_logs(LogSemiring* ring, Propagation p, Block* block, int64_t factor) noexcept nogil:
    cdef int64_t place = place_in(p, block, factor)
    cdef double* fresh = block.fresh + place
    send_all(
        ring,
        &p.view,
        factor,
        values_of(&p.view, factor),
        block.cavities + place,
        fresh,
        block.scratch,
    )
    if LogSemiring is LogSum:  # as the weights are scaled
        scale(ring, fresh, -scale_of(p, factor).log_peak, place_in(p, block, factor + 1) - place)


cdef inline void find_cavities(Propagation p, Block* block, int64_t factor) noexcept nogil:
    cdef const double* message = p.messages + p.wiring.message_starts[factor]
    cdef int64_t axis, state, states, variable, place = place_in(p, block, factor)
    cdef const double* belief
    cdef double* cavity
    cdef double difference
    for axis in range(arity_of(&p.view, factor)):
        variable = scope_of(&p.view, factor)[axis]
        states, belief = p.view.cardinalities[variable], p.beliefs + p.state_starts[variable]
        cavity = block.cavities + place
        for state in range(states):
            difference = belief[state] - message[state]
            cavity[state] = difference if difference < INFINITY else -INFINITY
        block.peaks[place] = lower_to_zero(cavity, states)
        message += states
        place += states


cdef inline Scale scale_of(Propagation p, int64_t factor) noexcept nogil:
    cdef PairTable table
    cdef Range logs
    if kind_of(&p.view, factor) == DENSE:
        return p.weights.scales[p.view.table_ids[factor]]
    table = pair_table(&p.view, factor, 1)
    logs = structured_range(&table)
    return Scale(logs.high, bits_between(logs))


cdef bint may_have_underflowed(Propagation p, const Block* block, int64_t factor) noexcept nogil:
    """Whether a message has a tiny entry, and the inputs' ranges do not prove it right."""
    cdef int64_t i, start = place_in(p, block, factor), stop = place_in(p, block, factor + 1)
    cdef Range logs = empty_range()
    for i in range(start, stop):
        if block.fresh[i] < TRUSTED:
            widen(&logs, block.cavities + start, stop - start, -INFINITY)
            return (
                scale_of(p, factor).bits + (arity_of(&p.view, factor) - 1) * bits_between(logs)
                > SAFE_BITS
            )
    return False


cdef double accept(Propagation p, Block* block, double damping) noexcept nogil:
    """Move the stored messages towards the fresh ones, and return their largest distance."""
    cdef double* message = p.messages + p.wiring.message_starts[block.first]
    cdef int64_t factor, axis, variable, states, size = 0
    for factor in range(block.first, block.stop):
        for axis in range(arity_of(&p.view, factor) if arity_of(&p.view, factor) > 1 else 0):
            variable = scope_of(&p.view, factor)[axis]
            states = p.view.cardinalities[variable]
            lower_to_zero(block.fresh + size, states)
            memcpy(block.spare + size, p.beliefs + p.state_starts[variable], 8 * states)
            size += states
    mix(message, block.fresh, block.spare, size, damping, p.floor)
    return peak_of(block.spare, size)


cdef inline void mix(
    double* stored, const double* fresh, double* beliefs, int64_t size, double damping, double floor
) noexcept nogil:
    """Damp in logs, so that a zero takes hold at once. The distances replace the beliefs."""
    cdef double new, old, rise, negligible = NEGLIGIBLE
    cdef int64_t i
    for i in range(size):
        old, new = stored[i], larger(fresh[i], floor)
        rise = new - old
        new -= damping * rise
        rise = fabs(rise) if beliefs[i] > negligible else rise
        rise = rise if fresh[i] > -INFINITY else 1.0
        beliefs[i] = rise if old > -INFINITY else 0.0
        new = new if fresh[i] > -INFINITY else -INFINITY
        stored[i] = new if old > -INFINITY else -INFINITY


cdef void add_terms(
    Propagation p, Block* block, int64_t factor, double* estimate, double* bound
) noexcept nogil:
    cdef const double* stored = p.messages + p.wiring.message_starts[block.first]
    cdef const int32_t* scope = scope_of(&p.view, factor)
    cdef int64_t axis, i, states, start = place_in(p, block, factor), place = start
    cdef double gain = -INFINITY, offset = 0 if p.weights is None else scale_of(p, factor).log_peak
    for axis in range(arity_of(&p.view, factor)):
        states = p.view.cardinalities[scope[axis]]
        offset += block.peaks[place]
        for i in range(place, place + states):
            if block.cavities[i] > -INFINITY:
                gain = larger(gain, block.fresh[i] - stored[i] - block.peaks[place])
        place += states
    states = p.view.cardinalities[scope[0]]
    for i in range(states):
        block.spare[i] = block.cavities[start + i] + block.fresh[start + i]
    estimate[0] += share_of(p, factor) * (offset + softmax(block.spare, block.spare, states))
    bound[0] += share_of(p, factor) * (offset + gain)


cdef double mismatch(Propagation p, Block* block, int64_t factor) noexcept nogil:
    """The cavities' mean under the variables' beliefs, less that under the factor's."""
    cdef int64_t axis, i, variable, states, place = place_in(p, block, factor)
    cdef double result = 0
    for axis in range(arity_of(&p.view, factor)):
        variable = scope_of(&p.view, factor)[axis]
        states = p.view.cardinalities[variable]
        softmax(p.beliefs + p.state_starts[variable], block.spare, states)
        result += mean_log(block.spare, block.cavities + place, states)
        for i in range(states):
            block.spare[i] = block.cavities[place + i] + block.fresh[place + i]
        softmax(block.spare, block.spare, states)
        result -= mean_log(block.spare, block.cavities + place, states)
        place += states
    return result


cdef void find_factor_belief(
    Propagation p, Block* block, int64_t factor, const double* logs, double* belief
) noexcept nogil:
    cdef const int32_t* scope = scope_of(&p.view, factor)
    cdef int64_t axis, row, state, states, rows = 1, size = entry_count(&p.view, factor)
    cdef const double* cavity = block.cavities
    cdef double earlier
    if arity_of(&p.view, factor) == 1:
        softmax(p.beliefs + p.state_starts[scope[0]], belief, size)
        return
    block.first, belief[0] = factor, 0
    find_cavities(p, block, factor)
    for axis in range(arity_of(&p.view, factor)):  # the outer sum of the cavities, in place
        states = p.view.cardinalities[scope[axis]]
        for row in range(rows - 1, -1, -1):
            earlier = belief[row]
            for state in range(states):
                belief[row * states + state] = earlier + cavity[state]
        rows *= states
        cavity += states
    for row in range(size):
        belief[row] += logs[row]
    softmax(belief, belief, size)


cdef int32_t decide(Propagation p, Block* block, int32_t variable, double* scores) noexcept nogil:
    cdef int64_t index, state, states = p.view.cardinalities[variable]
    cdef double* belief = p.beliefs + p.state_starts[variable]
    cdef const double* fresh
    cdef const int64_t* starts = p.wiring.adjacency.starts
    cdef Link link
    memcpy(scores, p.unary + p.state_starts[variable], 8 * states)
    for index in range(starts[variable], starts[variable + 1]):
        link = p.wiring.adjacency.links[index]
        one_factor(p, block, link.factor)
        fresh = block.fresh + (p.wiring.link_places[index] - p.wiring.message_starts[link.factor])
        for state in range(states):
            scores[state] += share_of(p, link.factor) * fresh[state]
    state = best_state(scores if peak_of(scores, states) > -INFINITY else belief, states)
    fill(belief, -INFINITY, states)
    belief[state] = 0
    return state
