# build: avx2
"""Exact inference on a bucket tree: messages up to the roots, then probabilities down.

A bucket that sums works on scaled weights when its inputs' ranges prove that no product can
underflow, and on logs otherwise. A bucket that maximises always works on logs. On the way down all
numbers are probabilities, so one that underflows is too small to matter.
"""

cimport cython
from cpython.exc cimport PyErr_CheckSignals
from libc.math cimport INFINITY, M_LN2, fabs, log
from libc.stdint cimport int32_t, int64_t

from mrf.engine.bucket_tree cimport NONE, Bucket, BucketTree, sibling_before
from mrf.engine.buffers cimport address, doubles, flags, ints, longs
from mrf.engine.contraction cimport LOG_SUM, MAX_PLUS, SUM_PRODUCT, Contraction, Ring, Table
from mrf.engine.elementary cimport binary_exponent, fast_exp, fast_log, power_of_two
from mrf.engine.factor_view cimport arity_of, entry_of, log_weight, scope_of, view_factors
from mrf.engine.pair cimport distribute_pair, eliminate_pair, load_pair
from mrf.engine.ranges cimport Range, bits_between, empty_range, widen
from mrf.engine.semiring cimport SAFE_BITS, MaxPlus, SumProduct, fill, scale, total
from mrf.engine.shares cimport distribute_shared, eliminate_shared
from mrf.engine.weights cimport Weights

import numpy as np

cdef enum:
    SHARED_ENTRIES = 1 << 18  # a clique this large is worth dividing among threads
    ROUND_ENTRIES = 1 << 25  # between two looks for Ctrl-C
    DRIFT_BITS = 8  # a message is rescaled when its peak is further than this from 1


@cython.final
cdef class Elimination:
    """One run over a tree.

    `factors` are dense, and `fixed` has the states of the variables outside the tree. Those
    flagged in `maximised` are maximised and the rest summed; `weights` may be None if none is
    summed. Only a run that keeps its messages can go on after `collect`.
    """

    def __init__(self, BucketTree tree, factors, Weights weights, fixed, maximised, bint keep):
        view_factors(&self.view, factors)
        self.tree, self.buckets, self.factors, self.fixed = tree, tree.buckets, factors, fixed
        self.weights, self.maximised, self.keeps_messages = weights, flags(maximised), keep
        arena = np.empty(int(tree.kept_entries if keep else tree.passing_entries))
        vectors = np.empty(3 * tree.most_states)
        records = np.empty(
            tree.most_inputs * sizeof(Table) + tree.bucket_count * sizeof(Message), np.uint8
        )
        self.arrays = [maximised, arena, vectors, records]
        self.arena = doubles(arena)
        self.pair.vector = doubles(vectors)
        self.pair.ratios = self.pair.vector + tree.most_states
        self.pair.beliefs = self.pair.ratios + tree.most_states
        self.clique.inputs = <Table*>address(records, 1)
        self.messages = <Message*>(self.clique.inputs + tree.most_inputs)
        self.clique.cardinalities, self.clique.fixed = self.view.cardinalities, ints(fixed)
        self.contraction = Contraction(self.view.variable_count)
        self.contractions = [self.contraction]

    def collect(self, workers):
        """Eliminate every variable, and return the log of the sum or the maximum."""
        cdef int64_t index = 0
        cdef int32_t factor = self.tree.first_constant
        cdef Range found
        while factor != NONE:
            self.log_scale += log_weight(&self.view, factor, self.clique.fixed)
            factor = self.tree.next_factor[factor]
        while index < self.tree.bucket_count and self.log_scale > -INFINITY:
            if not is_large(self, index):
                with nogil:
                    index = collect_small(self, index)
            else:
                with nogil:
                    open_bucket(self, index)
                found = eliminate_shared(
                    &self.clique, message_of(self, index), crew(self, workers), workers
                )
                with nogil:
                    close_bucket(self, index, found)
                index += 1
            PyErr_CheckSignals()
        return self.log_scale + self.binary_scale * M_LN2

    def distribute(self, workers, state_starts, factor_marginals=None, factor_places=None):
        """After `collect` has summed to more than zero: every variable's marginal, end to end.

        Each factor's marginal is added to `factor_marginals`, from its place in `factor_places`
        on. A negative place skips that factor.
        """
        self.state_starts = longs(state_starts)
        marginals = np.zeros(self.state_starts[self.view.variable_count])
        separator_marginals = np.empty(int(self.tree.passing_entries))
        self.marginals, self.separator_marginals = doubles(marginals), doubles(separator_marginals)
        self.factor_marginals, self.factor_places = doubles(factor_marginals), longs(factor_places)
        cdef int64_t index = self.tree.bucket_count - 1
        distribute_fixed(self)
        while index >= 0:
            if not is_large(self, index):
                with nogil:
                    index = distribute_small(self, index)
            else:
                with nogil:
                    reopen_bucket(self, index)
                distribute_shared(
                    &self.clique,
                    self.separator_marginals + self.buckets[index].passing,
                    marginal_of(self, index),
                    crew(self, workers),
                    workers,
                )
                normalise(self, index)
                index -= 1
            PyErr_CheckSignals()
        self.separator_marginals = self.factor_marginals = NULL
        return marginals

    cdef void load(self, int64_t index) noexcept nogil:
        """Make `clique` a bucket's, with the inputs in the semiring that it chose."""
        load_clique(self, index)


cdef list crew(Elimination run, workers):
    while len(run.contractions) < workers.count:
        run.contractions.append(Contraction(run.view.variable_count))
    return run.contractions


cdef inline int64_t clique_size(Elimination run, int64_t index) noexcept nogil:
    return run.buckets[index].size * run.view.cardinalities[run.buckets[index].variable]


cdef inline bint is_large(Elimination run, int64_t index) noexcept nogil:
    return run.buckets[index].width > 1 and clique_size(run, index) >= SHARED_ENTRIES


cdef inline double* message_of(Elimination run, int64_t index) noexcept nogil:
    cdef Bucket* bucket = run.buckets + index
    return run.arena + (bucket.kept if run.keeps_messages else bucket.passing)


cdef inline double* marginal_of(Elimination run, int64_t index) noexcept nogil:
    return run.marginals + run.state_starts[run.buckets[index].variable]


cdef inline void load_clique(Elimination run, int64_t index) noexcept nogil:
    cdef Bucket* bucket = run.buckets + index
    cdef Ring ring = <Ring>run.messages[index].ring
    cdef const double* values = run.view.values
    if ring == SUM_PRODUCT:
        values = run.weights.values
    cdef Table* table = run.clique.inputs
    cdef int64_t factor = bucket.first_factor, child = index - 1
    while factor != NONE:
        table.values = values + run.view.table_starts[run.view.table_ids[factor]]
        table.scope, table.arity = scope_of(&run.view, factor), arity_of(&run.view, factor)
        table.marginal = factor_marginal(run, factor)
        table, factor = table + 1, run.tree.next_factor[factor]
    while child >= index - bucket.descendants:
        table.values, table.arity = message_of(run, child), run.buckets[child].width
        table.scope, table.marginal = run.tree.separators + run.buckets[child].separator, NULL
        if run.separator_marginals != NULL:
            table.marginal = run.separator_marginals + run.buckets[child].passing
        table, child = table + 1, sibling_before(run.buckets, child)
    run.clique.ring, run.clique.variable, run.clique.width = ring, bucket.variable, bucket.width
    run.clique.separator = run.tree.separators + bucket.separator
    run.clique.input_count = table - run.clique.inputs


cdef inline double* factor_marginal(Elimination run, int64_t factor) noexcept nogil:
    if run.factor_marginals == NULL or run.factor_places[factor] < 0:
        return NULL
    return run.factor_marginals + run.factor_places[factor]


# Up.

cdef int64_t collect_small(Elimination run, int64_t index) except -1 nogil:
    """Run buckets from `index` on, for one round or up to a large one. Returns the next."""
    cdef int64_t done = 0
    cdef double* message
    cdef Range found
    while index < run.tree.bucket_count and done < ROUND_ENTRIES and run.log_scale > -INFINITY:
        if is_large(run, index):
            break
        open_bucket(run, index)
        message, found = message_of(run, index), empty_range()
        if is_pair(run, SUM_PRODUCT) and load_pair(<SumProduct*>NULL, &run.pair, &run.clique):
            eliminate_pair(<SumProduct*>NULL, &run.pair, message)
            widen(&found, message, run.buckets[index].size, 0)
        elif is_pair(run, MAX_PLUS) and load_pair(<MaxPlus*>NULL, &run.pair, &run.clique):
            eliminate_pair(<MaxPlus*>NULL, &run.pair, message)
        else:
            run.contraction.prepare(&run.clique, 1)
            run.contraction.eliminate(0, run.contraction.block_count, message, &found)
        close_bucket(run, index, found)
        done += clique_size(run, index) + 32
        index += 1
    return index


cdef inline bint is_pair(Elimination run, Ring ring) noexcept nogil:
    return run.clique.width <= 1 and run.clique.ring == ring


cdef inline void open_bucket(Elimination run, int64_t index) noexcept nogil:
    """Choose a bucket's semiring, bring the messages into it, and load the clique."""
    cdef Ring ring = MAX_PLUS
    if run.maximised == NULL or not run.maximised[run.buckets[index].variable]:
        ring = choose_summing_ring(run, index)
    run.messages[index].ring = ring
    cdef int64_t child = index - 1
    while child >= index - run.buckets[index].descendants:
        if run.messages[child].is_log != (ring != SUM_PRODUCT):
            convert(message_of(run, child), run.buckets[child].size, run.messages + child)
        child = sibling_before(run.buckets, child)
    load_clique(run, index)


cdef inline Ring choose_summing_ring(Elimination run, int64_t index) noexcept nogil:
    cdef int64_t factor = run.buckets[index].first_factor, child = index - 1
    cdef double bits = 0, log_peaks = 0
    while factor != NONE:
        bits += run.weights.scales[run.view.table_ids[factor]].bits
        log_peaks += run.weights.scales[run.view.table_ids[factor]].log_peak
        factor = run.tree.next_factor[factor]
    while child >= index - run.buckets[index].descendants:
        bits += run.messages[child].bits
        child = sibling_before(run.buckets, child)
    if bits > SAFE_BITS:
        return LOG_SUM
    run.log_scale += log_peaks
    return SUM_PRODUCT


cdef void convert(double* values, int64_t size, Message* message) noexcept nogil:
    cdef int64_t i
    if message.is_log:
        for i in range(size):
            values[i] = fast_exp(values[i])
    else:
        for i in range(size):
            values[i] = fast_log(values[i])
    message.is_log = not message.is_log


cdef inline void close_bucket(Elimination run, int64_t index, Range found) noexcept nogil:
    """Keep a new message's peak near 1, and note its range. A root's goes into the result."""
    cdef double* values = message_of(run, index)
    cdef Message* message = run.messages + index
    cdef int64_t size = run.buckets[index].size
    cdef int high, low
    message.is_log = message.ring != SUM_PRODUCT
    if run.buckets[index].width == 0:
        run.log_scale += values[0] if message.is_log else log(values[0])
    elif message.ring == MAX_PLUS:
        pass
    elif found.low == INFINITY:  # all zeros
        run.log_scale = -INFINITY
    elif message.is_log:
        message.bits = min(bits_between(found), 1e9) + DRIFT_BITS
        if fabs(found.high) > DRIFT_BITS * M_LN2:
            scale(<MaxPlus*>NULL, values, -found.high, size)
            run.log_scale += found.high
    else:
        high, low = binary_exponent(found.high), binary_exponent(found.low)
        if not -DRIFT_BITS <= high <= DRIFT_BITS:
            scale(<SumProduct*>NULL, values, power_of_two(-high), size)
            run.binary_scale += high
            high, low = 0, low - high
        message.bits = max(high + 1, 0) + max(-low, 0)


# Down.

cdef void distribute_fixed(Elimination run) noexcept nogil:
    cdef int64_t variable, factor = run.tree.first_constant
    for variable in range(run.view.variable_count):
        if run.clique.fixed[variable] >= 0:
            run.marginals[run.state_starts[variable] + run.clique.fixed[variable]] = 1
    while factor != NONE:
        if factor_marginal(run, factor) != NULL:
            factor_marginal(run, factor)[entry_of(&run.view, factor, run.clique.fixed)] += 1
        factor = run.tree.next_factor[factor]


cdef int64_t distribute_small(Elimination run, int64_t index) except -2 nogil:
    """Run buckets from `index` back, for one round or up to a large one. Returns the next."""
    cdef int64_t done = 0
    cdef const double* separator_marginal
    while index >= 0 and done < ROUND_ENTRIES and not is_large(run, index):
        reopen_bucket(run, index)
        separator_marginal = run.separator_marginals + run.buckets[index].passing
        if is_pair(run, SUM_PRODUCT) and load_pair(<SumProduct*>NULL, &run.pair, &run.clique):
            distribute_pair(&run.pair, &run.clique, separator_marginal, marginal_of(run, index))
        else:
            run.contraction.prepare(&run.clique, 1)
            run.contraction.distribute(
                0, run.contraction.block_count, separator_marginal, marginal_of(run, index)
            )
        normalise(run, index)
        done += clique_size(run, index) + 32
        index -= 1
    return index


cdef inline void reopen_bucket(Elimination run, int64_t index) noexcept nogil:
    cdef int64_t child = index - 1
    if run.buckets[index].width == 0:
        run.separator_marginals[run.buckets[index].passing] = 1
    while child >= index - run.buckets[index].descendants:
        fill(run.separator_marginals + run.buckets[child].passing, 0, run.buckets[child].size)
        child = sibling_before(run.buckets, child)
    load_clique(run, index)


cdef inline void normalise(Elimination run, int64_t index) noexcept nogil:
    """Remove the rounding error in a marginal's sum, so that a certain state has exactly 1."""
    cdef double* marginal = marginal_of(run, index)
    cdef int64_t state, states = run.view.cardinalities[run.buckets[index].variable]
    cdef double mass = total(<SumProduct*>NULL, marginal, states)
    for state in range(states):
        marginal[state] /= mass
