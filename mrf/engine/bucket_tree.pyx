"""The junction tree of an elimination order, with one clique (a bucket) for each variable.

A variable's bucket holds the factors and messages in which it is the first to be eliminated. Its
message, over the other variables there (the separator), goes to the bucket of the first of those.
Separators list their variables in the order of elimination, and buckets are stored in postorder.
"""

cimport cython
from libc.stdint cimport int32_t, int64_t
from libc.string cimport memmove

from mrf.engine.buffers cimport address, ints
from mrf.engine.factor_view cimport FactorView, arity_of, scope_of, view_factors

import numpy as np

cdef enum:
    MOST_AXES = 64

cdef double TOO_LARGE = 2.0**56  # sizes stop here, where the tree serves only to state its cost


cdef struct Draft:  # a bucket, while they are still numbered in the order of elimination
    int32_t first_factor
    int32_t first_child
    int32_t next_sibling
    int32_t parent
    int32_t descendants
    int32_t width
    int64_t separator


@cython.final
cdef class BucketTree:
    """The tree for the variables of `order`. All others will have fixed states.

    `work` counts the entries of all cliques. Messages take `kept_entries` if all are kept, and
    `passing_entries` if each is dropped after use.
    """

    def __init__(self, factors, order):
        cdef FactorView view
        view_factors(&view, factors)
        self.bucket_count = len(order)
        next_factor = np.empty(view.factor_count, np.int32)
        buckets = np.empty(self.bucket_count * sizeof(Bucket), np.uint8)
        self.next_factor, self.buckets = ints(next_factor), <Bucket*>address(buckets, 1)
        cdef Builder builder = Builder(self, order, view.variable_count)
        builder.view = &view
        with nogil:
            builder.place_factors()
            builder.find_separators()
            builder.arrange()
        self.separators = builder.separators
        self.arrays = [next_factor, buckets, builder.separator_array]


@cython.final
@cython.internal
cdef class Builder:
    cdef BucketTree tree
    cdef const FactorView* view
    cdef const int32_t* order
    cdef int32_t* rank  # each variable's place in the order
    cdef Draft* drafts
    cdef int32_t* separators  # ranks at first, variables in the end
    cdef int64_t used, capacity
    cdef object rank_array, draft_array, separator_array

    def __init__(self, BucketTree tree, order, int64_t variable_count):
        self.tree, self.order = tree, ints(order)
        self.rank_array = np.full(variable_count, NONE, np.int32)
        self.draft_array = np.empty(tree.bucket_count * sizeof(Draft), np.uint8)
        self.rank, self.drafts = ints(self.rank_array), <Draft*>address(self.draft_array, 1)
        self.separator_array = np.empty(0, np.int32)
        self.reserve(tree.bucket_count + 4 * MOST_AXES)

    cdef int reserve(self, int64_t capacity) except -1 with gil:
        larger = np.empty(capacity, np.int32)
        memmove(ints(larger), ints(self.separator_array), self.used * sizeof(int32_t))
        self.separator_array, self.separators, self.capacity = larger, ints(larger), capacity
        return 0

    cdef void place_factors(self) noexcept nogil:
        cdef int64_t index, factor, axis
        cdef int32_t first, rank
        cdef int32_t* head
        for index in range(self.tree.bucket_count):
            self.rank[self.order[index]] = index
            self.drafts[index] = Draft(NONE, NONE, NONE, NONE, 0, 0, 0)
        self.tree.first_constant = NONE
        for factor in range(self.view.factor_count):
            first = NONE
            for axis in range(arity_of(self.view, factor)):
                rank = self.rank[scope_of(self.view, factor)[axis]]
                if <unsigned int>rank < <unsigned int>first:  # NONE counts as the largest
                    first = rank
            head = &self.tree.first_constant if first == NONE else &self.drafts[first].first_factor
            self.tree.next_factor[factor] = head[0]
            head[0] = factor

    cdef int find_separators(self) except -1 nogil:
        cdef int64_t index
        cdef Draft* draft
        cdef Draft* parent
        for index in range(self.tree.bucket_count):
            if self.used + MOST_AXES > self.capacity:
                self.reserve(2 * self.capacity)
            draft = self.drafts + index
            draft.separator = self.used
            self.unite_inputs(draft, index)
            self.used += draft.width
            if draft.width:
                draft.parent = self.separators[draft.separator]
                parent = self.drafts + draft.parent
                draft.next_sibling, parent.first_child = parent.first_child, index
                parent.descendants += draft.descendants + 1
        return 0

    cdef int unite_inputs(self, Draft* draft, int32_t own) except -1 nogil:
        cdef int64_t axis, inputs = 0
        cdef int32_t child = draft.first_child, factor = draft.first_factor
        while child != NONE:
            for axis in range(1, self.drafts[child].width):
                self.insert(draft, self.separators[self.drafts[child].separator + axis])
            child, inputs = self.drafts[child].next_sibling, inputs + 1
        while factor != NONE:
            for axis in range(arity_of(self.view, factor)):
                if self.rank[scope_of(self.view, factor)[axis]] > own:
                    self.insert(draft, self.rank[scope_of(self.view, factor)[axis]])
            factor, inputs = self.tree.next_factor[factor], inputs + 1
        self.tree.most_inputs = max(self.tree.most_inputs, inputs)
        return 0

    cdef inline int insert(self, Draft* draft, int32_t rank) except -1 nogil:
        cdef int32_t* sorted_ranks = self.separators + draft.separator
        cdef int64_t axis, place = draft.width
        while place > 0 and sorted_ranks[place - 1] > rank:
            place -= 1
        if place > 0 and sorted_ranks[place - 1] == rank:
            return 0
        if draft.width == MOST_AXES - 1:
            with gil:
                raise OverflowError("the order is too wide")
        for axis in range(draft.width, place, -1):
            sorted_ranks[axis] = sorted_ranks[axis - 1]
        sorted_ranks[place] = rank
        draft.width += 1
        return 0

    cdef void arrange(self) noexcept nogil:
        """Write the buckets in postorder, roots first so that each child finds its parent."""
        cdef int64_t index, place, next_root = self.tree.bucket_count - 1
        cdef Draft* draft
        cdef Bucket* bucket
        for index in range(self.used):
            self.separators[index] = self.order[self.separators[index]]
        # From here on, first_child is the place of the next child, and next_sibling the depth.
        for index in range(self.tree.bucket_count - 1, -1, -1):
            draft = self.drafts + index
            if draft.parent == NONE:
                place, draft.next_sibling = next_root, 0
                next_root -= draft.descendants + 1
            else:
                place = self.drafts[draft.parent].first_child
                self.drafts[draft.parent].first_child -= draft.descendants + 1
                draft.next_sibling = self.drafts[draft.parent].next_sibling + 1
            draft.first_child = place - 1
            bucket = self.tree.buckets + place
            bucket.variable, bucket.width = self.order[index], draft.width
            bucket.first_factor, bucket.descendants = draft.first_factor, draft.descendants
            bucket.separator, bucket.passing = draft.separator, draft.next_sibling
            self.measure(bucket)
        self.place_messages()

    cdef inline void measure(self, Bucket* bucket) noexcept nogil:
        cdef int64_t axis, states = self.view.cardinalities[bucket.variable]
        cdef double size = 1, last = 1
        for axis in range(bucket.width):
            last = self.view.cardinalities[self.separators[bucket.separator + axis]]
            size *= last
        bucket.size = <int64_t>min(size, TOO_LARGE)
        self.tree.width = max(self.tree.width, bucket.width)
        self.tree.most_states = max(self.tree.most_states, states)
        self.tree.largest_pair = max(self.tree.largest_pair, states * last)
        self.tree.kept_entries += size
        self.tree.work += size * states

    cdef void place_messages(self) noexcept nogil:
        """Passing messages use two stacks, one for each parity of depth.

        In postorder, a bucket's inputs are then on top of one stack, and its output goes on the
        other. The odd stack is laid after the even one.
        """
        cdef Bucket* buckets = self.tree.buckets
        cdef int64_t[2] top = [0, 0], peak = [0, 0]
        cdef int64_t index, child, parity, kept = 0
        if self.tree.kept_entries >= TOO_LARGE:
            self.tree.passing_entries = self.tree.kept_entries
            return
        for index in range(self.tree.bucket_count):
            parity = buckets[index].passing & 1
            buckets[index].kept, buckets[index].passing = kept, top[parity] << 1 | parity
            kept += buckets[index].size
            top[parity] += buckets[index].size
            peak[parity] = max(peak[parity], top[parity])
            child = index - 1
            while child >= index - buckets[index].descendants:
                top[1 - parity] -= buckets[child].size
                child = sibling_before(buckets, child)
        for index in range(self.tree.bucket_count):
            parity = buckets[index].passing & 1
            buckets[index].passing = (buckets[index].passing >> 1) + parity * peak[0]
        self.tree.passing_entries = peak[0] + peak[1]
