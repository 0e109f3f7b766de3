cimport cython
from libc.stdint cimport int32_t, int64_t

from mrf.engine.adjacency cimport Adjacency


@cython.final
cdef class Ising:
    cdef readonly int64_t variable_count, edge_count
    cdef const int64_t* starts  # of each variable's links
    cdef double* fields
    cdef double* couplings
    cdef double* shares  # of each edge; NULL if all are 1
    # An edge has two ends, numbered edge and edge_count + edge.
    cdef int32_t* end_variables
    cdef double* tilts  # what the edge's table adds to the field at each end
    cdef int32_t* link_ends
    cdef Adjacency adjacency
    cdef list arrays


cdef inline int64_t edge_of(Ising model, int64_t end) noexcept nogil:
    return end if end < model.edge_count else end - model.edge_count
