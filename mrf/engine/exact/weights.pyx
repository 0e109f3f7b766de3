# build: avx2
"""A model's log tables as weights, for the fast semiring."""

cimport cython
from libc.math cimport INFINITY
from libc.stdint cimport int64_t

from mrf.engine.buffers cimport aligned_doubles, doubles
from mrf.engine.elementary cimport fast_exp
from mrf.engine.factor_view cimport FactorView, view_factors
from mrf.engine.ranges cimport Range, bits_between, empty_range, widen

import numpy as np

cdef enum:
    BATCH = 2048  # small tables are exponentiated together, so that the loop is long


@cython.final
cdef class Weights:
    """Each dense table scaled to a largest weight of 1, with the range that says if it is safe."""

    def __init__(self, factors):
        cdef FactorView view
        view_factors(&view, factors)
        self.arrays = [np.empty(len(factors.values) + 8), np.empty(2 * view.table_count)]
        self.values, self.scales = aligned_doubles(self.arrays[0]), <Scale*>doubles(self.arrays[1])
        with nogil:
            exponentiate(&view, self.values, self.scales)


cdef void exponentiate(const FactorView* view, double* weights, Scale* scales) noexcept nogil:
    cdef int64_t table, i, start, stop, done = 0
    cdef Range logs
    for table in range(view.table_count):
        start, stop = view.table_starts[table], view.table_starts[table + 1]
        logs = empty_range()
        widen(&logs, view.values + start, stop - start, -INFINITY)
        scales[table] = Scale(logs.high if logs.high > -INFINITY else 0, bits_between(logs))
        for i in range(start, stop):
            weights[i] = view.values[i] - logs.high
        if stop - done >= BATCH or table == view.table_count - 1:
            for i in range(done, stop):
                weights[i] = fast_exp(weights[i])
            done = stop
