cimport cython
from libc.stdint cimport int64_t, uint8_t

from mrf.engine.bucket_tree cimport Bucket, BucketTree
from mrf.engine.contraction cimport Clique, Contraction
from mrf.engine.factor_view cimport FactorView
from mrf.engine.pair cimport Pair
from mrf.engine.weights cimport Weights


cdef struct Message:
    float bits  # its positive weights lie between 2^-bits and 2^bits
    uint8_t is_log
    uint8_t ring  # that its bucket works in


@cython.final
cdef class Elimination:
    cdef BucketTree tree
    cdef Bucket* buckets
    cdef FactorView view
    cdef Weights weights
    cdef const uint8_t* maximised
    cdef bint keeps_messages
    cdef double* arena
    cdef Message* messages
    cdef Clique clique
    cdef Pair pair
    cdef Contraction contraction
    cdef double log_scale
    cdef int64_t binary_scale
    cdef double* separator_marginals
    cdef double* marginals
    cdef const int64_t* state_starts
    cdef double* factor_marginals
    cdef const int64_t* factor_places
    cdef list contractions, arrays
    cdef object factors, fixed

    cdef void load(self, int64_t index) noexcept nogil
