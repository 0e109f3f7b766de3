# build: avx2
"""The iterations of `Propagation` on an `Ising` model, vectorised across its edges.

A cavity h sends the log-odds sign(h J) log((1 + k u) / (k + u)) through a coupling J, where
u = exp(-|h|) and k = exp(-|J|). Max-product sends sign(h J) min(|h|, |J|).
"""

cimport cython
from libc.math cimport copysign, fabs
from libc.stdint cimport int32_t, int64_t

from mrf.engine.approximate.ising cimport Ising, edge_of
from mrf.engine.buffers cimport doubles
from mrf.engine.elementary cimport fast_exp, fast_log
from mrf.engine.rows cimport peak_of
from mrf.engine.semiring cimport larger, smaller

import numpy as np

from mrf.engine.spans import even_spans

cdef enum:
    BLOCK = 256


@cython.final
cdef class IsingPropagation:
    cdef Ising model
    cdef bint maximise
    cdef double* messages  # to each end, less its tilt
    cdef double* beliefs
    cdef double* softness  # k with the sign of J
    cdef readonly list factor_spans, variable_spans
    cdef tuple arrays

    def __init__(self, Ising model, bint maximise):
        cdef int64_t i, edges = model.edge_count
        self.model, self.maximise = model, maximise
        self.arrays = np.empty(2 * edges), np.empty(model.variable_count), np.empty(edges)
        self.messages, self.beliefs = doubles(self.arrays[0]), doubles(self.arrays[1])
        self.softness = doubles(self.arrays[2])
        for i in range(2 * edges):
            self.messages[i] = -model.tilts[i]
        for i in range(edges):
            self.softness[i] = copysign(fast_exp(-fabs(model.couplings[i])), model.couplings[i])
        self.factor_spans = even_spans(edges, 5)
        self.variable_spans = even_spans(
            model.variable_count, 2 + 2.0 * edges / model.variable_count
        )

    def gather(self, span):
        cdef int64_t first = span[0], stop = span[1]
        with nogil:
            add_up_beliefs(self, first, stop)

    def send(self, span, double damping):
        cdef int64_t first = span[0], stop = span[1]
        cdef double residual = 0
        with nogil:
            while first < stop:
                residual = larger(
                    residual, send_block(self, first, min(<int64_t>BLOCK, stop - first), damping)
                )
                first += BLOCK
        return residual

    def finish(self):
        """The log-odds of the messages to all ends. No iteration can follow."""
        cdef int64_t end
        for end in range(2 * self.model.edge_count):
            self.messages[end] += self.model.tilts[end]
        return self.arrays[0]


def write_messages(odds, out):
    """Lay the messages to all ends out as `Wiring` does."""
    cdef const double* ends = doubles(odds)
    cdef double* logs = doubles(out)
    cdef int64_t edge, side, edges = len(odds) // 2
    for edge in range(edges):
        for side in range(2):
            logs[0] = smaller(-ends[edge + side * edges], 0)
            logs[1] = smaller(ends[edge + side * edges], 0)
            logs += 2


cdef void add_up_beliefs(IsingPropagation p, int64_t first, int64_t stop) noexcept nogil:
    cdef const int64_t* starts = p.model.starts
    cdef const int32_t* ends = p.model.link_ends
    cdef const double* shares = p.model.shares
    cdef const double* messages = p.messages
    cdef int64_t variable, link = starts[first]
    cdef double belief
    for variable in range(first, stop):
        belief = p.model.fields[variable]
        while link < starts[variable + 1]:
            if shares == NULL:
                belief += messages[ends[link]]
            else:
                belief += messages[ends[link]] * shares[edge_of(p.model, ends[link])]
            link += 1
        p.beliefs[variable] = belief


cdef double send_block(
    IsingPropagation p, int64_t first, int64_t count, double damping
) noexcept nogil:
    cdef double[2 * BLOCK] values  # the cavities, then the fresh messages, then their distances
    cdef const double* beliefs = p.beliefs
    cdef const int32_t* variables
    cdef double* stored
    cdef double* row
    cdef double rise
    cdef int64_t side, i
    for side in range(2):
        stored = p.messages + side * p.model.edge_count + first
        variables = p.model.end_variables + side * p.model.edge_count + first
        row = &values[(1 - side) * count]
        for i in range(count):
            row[i] = beliefs[variables[i]] - stored[i]
    for side in range(2):
        stored, row = p.messages + side * p.model.edge_count + first, &values[side * count]
        if p.maximise:
            send_maxima(row, p.model.couplings + first, count)
        else:
            send_sums(row, p.softness + first, count)
        for i in range(count):
            rise = row[i] - stored[i]
            stored[i], row[i] = row[i] - damping * rise, fabs(rise)
    return peak_of(values, 2 * count)


cdef inline void send_sums(double* row, const double* softness, int64_t count) noexcept nogil:
    cdef double[BLOCK] ratios
    cdef double k, u
    cdef int64_t i
    for i in range(count):  # two short loops overlap their steps better than one long one
        k, u = fabs(softness[i]), fast_exp(-fabs(row[i]))
        ratios[i] = (1 + k * u) / (k + u)
    for i in range(count):
        row[i] = copysign(fast_log(ratios[i]), row[i] * softness[i])


cdef inline void send_maxima(double* row, const double* couplings, int64_t count) noexcept nogil:
    cdef int64_t i
    for i in range(count):
        row[i] = copysign(smaller(fabs(row[i]), fabs(couplings[i])), row[i] * couplings[i])
