cimport cython
from libc.stdint cimport int32_t, int64_t


cdef enum:
    NONE = -1


cdef struct Bucket:
    int32_t variable
    int32_t width  # variables in the separator
    int32_t first_factor  # the list goes on in BucketTree.next_factor
    int32_t descendants  # they are the buckets just before this one
    int64_t separator  # its start in BucketTree.separators
    int64_t size  # entries in the message
    int64_t kept  # the message's place when all messages are kept
    int64_t passing  # its place when each is dropped after use


@cython.final
cdef class BucketTree:
    cdef Bucket* buckets
    cdef int32_t* separators
    cdef int32_t* next_factor
    cdef int32_t first_constant  # the list of factors with no free variable
    cdef list arrays
    cdef readonly int64_t bucket_count
    cdef readonly int64_t most_inputs
    cdef readonly int64_t most_states
    cdef readonly int width
    cdef readonly double work
    cdef readonly double kept_entries
    cdef readonly double passing_entries
    cdef readonly double largest_pair


cdef inline int64_t sibling_before(const Bucket* buckets, int64_t child) noexcept nogil:
    """A bucket's children are b - 1, then this of each, down to b - descendants."""
    return child - 1 - buckets[child].descendants
