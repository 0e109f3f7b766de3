"""The best choice between two states for every variable at once, as a minimum cut.

Each variable keeps one state or takes another. A factor on two such variables is submodular if
its logs have (keep, keep) + (take, take) >= (keep, take) + (take, keep), and is then the capacity
of a pair of arcs (Kolmogorov and Zabih, IEEE PAMI 26(2), 2004). The source side takes.
"""

cimport cython
from libc.float cimport DBL_EPSILON
from libc.math cimport INFINITY, fabs
from libc.stdint cimport int8_t, int32_t, int64_t, uint8_t, uint32_t

from mrf.engine.buffers cimport address, flags, ints
from mrf.engine.factor_view cimport (
    DENSE,
    FactorView,
    arity_of,
    kind_of,
    log_weight,
    scope_of,
    structured_log,
    values_of,
    view_factors,
)
from mrf.engine.semiring cimport larger, smaller
from mrf.engine.union_find cimport leader_of, unite

import numpy as np

include "max_flow.pxi"

cdef enum:
    ROUND_STEPS = 1 << 22  # between two looks for Ctrl-C


cdef struct Choice:  # the states that a pair chooses between
    int32_t first_keeps
    int32_t first_takes
    int32_t second_keeps
    int32_t second_takes


cdef struct Corners:  # the logs of a pair by which of the two takes
    double neither
    double first
    double second
    double both


cdef struct Split:
    double first_gain  # for taking
    double second_gain
    double first_loss  # for taking alone
    double second_loss
    bint is_submodular


@cython.final
cdef class Cut:
    """A network with a node for each variable, and arcs for each factor on two free variables.

    `wide_factor` is the first factor on more free variables, which rules out any use, or -1.
    """

    cdef FactorView view
    cdef Network net
    cdef const int32_t* fixed
    cdef int32_t* states  # scratch for looking up a factor that also has fixed variables
    cdef bint all_are_free
    cdef list arrays
    cdef readonly int64_t wide_factor

    def __init__(self, factors, fixed):
        view_factors(&self.view, factors)
        cdef int64_t count = self.view.variable_count
        nodes = np.empty(count * sizeof(Node), np.uint8)
        arcs = np.empty(len(factors.scope_variables) * sizeof(Arc), np.uint8)
        queues, states = np.empty(2 * count, np.int32), fixed.copy()
        self.fixed, self.states = ints(fixed), ints(states)
        self.net.node_count = count
        self.net.nodes, self.net.arcs = <Node*>address(nodes, 1), <Arc*>address(arcs, 1)
        self.net.active = Queue(ints(queues), count, 0, 0)
        self.net.orphans = Queue(ints(queues) + count, count, 0, 0)
        self.arrays = [factors, fixed, nodes, arcs, queues, states]
        self.all_are_free = fixed.max(initial=-1) < 0
        self.wide_factor = first_wide(self)

    def load(self, keep, take):
        """Pose a choice, and return the first factor that is not submodular for it, or -1.

        Such a factor is replaced by a lower bound that is exact where both variables keep, so the
        cut never scores less than `keep`.
        """
        cdef const int32_t* kept = ints(keep)
        cdef const int32_t* taken = ints(take)
        cdef int64_t culprit
        with nogil:
            clear(&self.net)
            culprit = load_factors(self, kept, taken)
            plant_trees(&self.net)
        return culprit

    def advance(self):
        """Push flow for a moment. Returns whether the cut is found."""
        cdef bint done
        with nogil:
            done = grow_trees(&self.net, ROUND_STEPS)
        return done

    def apply(self, keep, take):
        """Write the states that the cut takes into `keep`, and return how many changed."""
        cdef int32_t* kept = ints(keep)
        cdef const int32_t* taken = ints(take)
        cdef int64_t variable, changed = 0
        cdef int32_t state
        for variable in range(self.net.node_count):
            state = taken[variable] if self.net.nodes[variable].side == SOURCE else kept[variable]
            changed += state != kept[variable]
            kept[variable] = state
        return changed

    def first_repulsive(self):
        """The first factor that is not submodular on some two states of both variables, or -1."""
        seen_array = np.zeros(self.view.table_count, np.uint8)
        cdef uint8_t* seen = flags(seen_array)
        cdef int32_t[2] pair
        cdef int64_t factor
        for factor in range(self.view.factor_count):
            if free_pair(self, factor, pair) == 2 and not seen[self.view.table_ids[factor]]:
                seen[self.view.table_ids[factor]] = arity_of(&self.view, factor) == 2
                if repels(self, factor, pair):
                    return factor
        return NONE

    def flips(self):
        """For binary variables: those whose states to swap so that all factors are submodular.

        It is None if there is no such set, because a cycle has an odd number of repulsive edges.
        """
        cdef int64_t variable, factor, count = self.net.node_count
        # Item 2 v + s of this union-find structure says that v's flip is s.
        leaders_array, flipped = np.arange(2 * count, dtype=np.int32), np.empty(count, np.int32)
        cdef int32_t* leaders = ints(leaders_array)
        cdef int32_t* flip = ints(flipped)
        cdef int32_t[2] pair
        cdef int32_t differ
        cdef Corners logs
        for factor in range(self.view.factor_count):
            if free_pair(self, factor, pair) < 2:
                continue
            for differ in range(2):
                logs = corners_of(self, factor, pair, Choice(0, 1, 1 - differ, differ))
                if not split(logs).is_submodular:
                    unite(leaders, 2 * pair[0], 2 * pair[1] + differ)
                    unite(leaders, 2 * pair[0] + 1, 2 * pair[1] + 1 - differ)
            if leader_of(leaders, 2 * pair[0]) == leader_of(leaders, 2 * pair[0] + 1):
                return None
        for variable in range(count):
            flip[variable] = leader_of(leaders, 2 * variable) % 2
        return flipped


cdef inline int64_t free_pair(Cut cut, int64_t factor, int32_t* pair) noexcept nogil:
    """How many free variables a factor has. The first two go into `pair`."""
    cdef const int32_t* scope = scope_of(&cut.view, factor)
    cdef int64_t axis, count = 0, arity = arity_of(&cut.view, factor)
    if cut.all_are_free and 0 < arity <= 2:
        pair[0], pair[1] = scope[0], scope[arity - 1]
        return arity
    for axis in range(arity):
        if cut.fixed[scope[axis]] < 0:
            if count < 2:
                pair[count] = scope[axis]
            count += 1
    return count


cdef int64_t first_wide(Cut cut) noexcept nogil:
    cdef int32_t[2] pair
    cdef int64_t factor
    for factor in range(cut.view.factor_count):
        if arity_of(&cut.view, factor) > 2 and free_pair(cut, factor, pair) > 2:
            return factor
    return NONE


cdef inline double log_at(
    Cut cut, int64_t factor, const int32_t* pair, int32_t first, int32_t second
) noexcept nogil:
    cdef const double* values = values_of(&cut.view, factor)
    if kind_of(&cut.view, factor) != DENSE:
        return structured_log(kind_of(&cut.view, factor), values, first, second)
    if arity_of(&cut.view, factor) == 2:
        return values[<int64_t>first * cut.view.cardinalities[pair[1]] + second]
    cut.states[pair[0]], cut.states[pair[1]] = first, second
    return log_weight(&cut.view, factor, cut.states)


cdef inline Corners corners_of(
    Cut cut, int64_t factor, const int32_t* pair, Choice choice
) noexcept nogil:
    return Corners(
        log_at(cut, factor, pair, choice.first_keeps, choice.second_keeps),
        log_at(cut, factor, pair, choice.first_takes, choice.second_keeps),
        log_at(cut, factor, pair, choice.first_keeps, choice.second_takes),
        log_at(cut, factor, pair, choice.first_takes, choice.second_takes),
    )


cdef inline double level(double* kept, double* taken) noexcept nogil:
    """Shift two logs to a peak of 0, and return the peak."""
    cdef double peak = larger(kept[0], taken[0])
    kept[0] = kept[0] - peak if kept[0] < peak else 0
    taken[0] = taken[0] - peak if taken[0] < peak else 0
    return peak


cdef inline Split split(Corners logs) noexcept nogil:
    """Move the peaks of a pair's rows and columns to the variables.

    A submodular pair is left with zeros at `neither` and `both`. No log is subtracted from a much
    larger one, so a huge penalty does not swallow the small ones beside it. A variable with both
    states forbidden gains NaN, which leaves its node loose: all scores are then -inf.
    """
    cdef double size = fabs(logs.neither) + fabs(logs.first) + fabs(logs.second)
    cdef double rounding = smaller(4 * DBL_EPSILON * size, 1e-10)  # in a sum of two unary tables
    cdef double first = level(&logs.first, &logs.both) - level(&logs.neither, &logs.second)
    if first == INFINITY:  # a forbidden row may hold anything, and the other row is submodular
        logs.neither, logs.second = logs.first, logs.both
    elif first == -INFINITY:
        logs.first, logs.both = logs.neither, logs.second
    cdef double second = level(&logs.second, &logs.both) - level(&logs.neither, &logs.first)
    # This is 0 if the pair is submodular. If not, it lowers the mixed corners to make it modular.
    cdef double gain = (logs.both - logs.neither) / 2
    cdef bint is_submodular = logs.neither + logs.both >= -rounding
    return Split(first + gain, second + gain, -logs.first, -logs.second, is_submodular)


cdef bint repels(Cut cut, int64_t factor, const int32_t* pair) noexcept nogil:
    cdef const int32_t* counts = cut.view.cardinalities
    cdef int32_t a, b, shared = min(counts[pair[0]], counts[pair[1]])
    if kind_of(&cut.view, factor) != DENSE:
        shared = 2
    for a in range(shared):
        for b in range(a):
            if not split(corners_of(cut, factor, pair, Choice(a, b, a, b))).is_submodular:
                return True
    return False


cdef inline bint is_same(Choice a, Choice b) noexcept nogil:
    return (
        (a.first_keeps == b.first_keeps)
        & (a.first_takes == b.first_takes)
        & (a.second_keeps == b.second_keeps)
        & (a.second_takes == b.second_takes)
    )


cdef int64_t load_factors(Cut cut, const int32_t* keep, const int32_t* take) noexcept nogil:
    cdef int32_t[2] pair
    cdef int64_t factor, count, culprit = NONE
    cdef int32_t table, last_table = NONE
    cdef Choice choice, last = Choice(0, 0, 0, 0)
    cdef Split parts = Split(0, 0, 0, 0, True)
    for factor in range(cut.view.factor_count):
        count = free_pair(cut, factor, pair)
        if count == 1:
            cut.net.nodes[pair[0]].excess += gain_of(cut, factor, pair[0], keep, take)
        elif count == 2:
            table = cut.view.table_ids[factor]
            choice = Choice(keep[pair[0]], take[pair[0]], keep[pair[1]], take[pair[1]])
            # Neighbours in an image mostly share their table and their states.
            if table != last_table or not is_same(choice, last):
                parts, last = split(corners_of(cut, factor, pair, choice)), choice
                last_table = table if arity_of(&cut.view, factor) == 2 else NONE
                if not parts.is_submodular and culprit == NONE:
                    culprit = factor
            load_pair(&cut.net, &parts, pair)
    return culprit


cdef inline double gain_of(
    Cut cut, int64_t factor, int32_t variable, const int32_t* keep, const int32_t* take
) noexcept nogil:
    """What a factor with one free variable gains if that takes."""
    cdef const double* logs = values_of(&cut.view, factor)
    if arity_of(&cut.view, factor) == 1:
        return logs[take[variable]] - logs[keep[variable]]
    cut.states[variable] = keep[variable]
    cdef double kept = log_weight(&cut.view, factor, cut.states)
    cut.states[variable] = take[variable]
    return log_weight(&cut.view, factor, cut.states) - kept


cdef inline void load_pair(Network* net, const Split* parts, const int32_t* pair) noexcept nogil:
    net.nodes[pair[0]].excess += parts.first_gain
    net.nodes[pair[1]].excess += parts.second_gain
    if parts.first_loss + parts.second_loss > 0:
        add_arc(net, pair[0], pair[1], parts.first_loss)
        add_arc(net, pair[1], pair[0], parts.second_loss)
