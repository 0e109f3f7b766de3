# build: avx2
"""The lattice's passes on arrays of scores. Each does the sequences from `first` to `last`."""

cimport cython
from libc.stdint cimport int32_t, int64_t
from libc.string cimport memcpy

from mrf.engine.buffers cimport doubles, ints, longs
from mrf.engine.elementary cimport fast_exp
from mrf.engine.lattice cimport Lattice, add_scaled, best_label, copy_rows
from mrf.engine.semiring cimport MaxPlus, total

import numpy as np


@cython.final
cdef class _Blocks:
    """Loads `Scores` into a lattice, one block at a time."""

    cdef Lattice lattice
    cdef const double* emissions
    cdef const double* transitions
    cdef const double* start
    cdef const double* stop
    cdef const int64_t* starts
    cdef const int64_t* edge_starts
    cdef int64_t first, end, last  # the block's sequences, and the end of all
    cdef int64_t token  # the block's first

    def __cinit__(self, scores, int64_t first, int64_t last):
        self.lattice = Lattice(scores.emissions.shape[1], scores.transitions.ndim == 3)
        self.emissions, self.transitions = doubles(scores.emissions), doubles(scores.transitions)
        self.start, self.stop = doubles(scores.start), doubles(scores.stop)
        self.starts, self.edge_starts = longs(scores.starts), longs(scores.edge_starts)
        self.end, self.last = first, last
        if not self.lattice.stride:
            self.lattice.set_transitions(self.transitions)

    cdef bint advance(self) except -1 nogil:
        cdef int64_t labels = self.lattice.labels, width = self.lattice.width
        if self.end == self.last:
            return False
        self.first, self.token = self.end, self.starts[self.end]
        self.end = self.lattice.load(self.starts, self.first, self.last)
        copy_rows(
            self.emissions + self.token * labels, labels, self.lattice.emissions, width,
            self.lattice.tokens,
        )
        self.lattice.add_ends(self.start, self.stop)
        if self.lattice.stride:
            copy_rows(
                self.transitions + self.edge_starts[self.first] * labels * labels, labels,
                self.lattice.transitions + self.lattice.stride, width,
                (self.lattice.tokens - 1) * labels,
            )
        return True

    cdef void put_edges(self, double* out) noexcept nogil:
        cdef int64_t i, labels = self.lattice.labels, width = self.lattice.width
        if self.lattice.stride:
            copy_rows(
                self.lattice.edges + self.lattice.stride, width,
                out + self.edge_starts[self.first] * labels * labels, labels,
                (self.lattice.tokens - 1) * labels,
            )
        else:
            for i in range(labels):
                add_scaled(out + i * labels, self.lattice.edges + i * width, 1, labels)

    cdef void put_rows(self, const double* rows, double* out) noexcept nogil:
        cdef int64_t labels = self.lattice.labels
        copy_rows(rows, self.lattice.width, out + self.token * labels, labels, self.lattice.tokens)

    cdef void put_totals(self, double* out) noexcept nogil:
        memcpy(out + self.first, self.lattice.totals, self.lattice.count * sizeof(double))


def sum_paths(scores, first, last, log_z, factors=None, marginals=None, edges=None):
    """Find log Z and, if there are arrays for them, the marginals times each sequence's factor.

    `edges` has the shape of the transitions. If those are shared, the edges are added to it.
    """
    cdef _Blocks blocks = _Blocks(scores, first, last)
    cdef Lattice lattice = blocks.lattice
    cdef double* factor = doubles(factors)
    cdef double* totals = doubles(log_z)
    cdef double* nodes = doubles(marginals)
    cdef double* pairs = doubles(edges)
    with nogil:
        while blocks.advance():
            lattice.sum_forward()
            blocks.put_totals(totals)
            if nodes == NULL:
                continue
            lattice.sum_backward(NULL if factor == NULL else factor + blocks.first)
            blocks.put_rows(lattice.marginals, nodes)
            blocks.put_edges(pairs)


def best_paths(scores, first, last, best_scores, states, table=None):
    """Find the best paths, their scores and, if there is an array for it, Viterbi's table."""
    cdef _Blocks blocks = _Blocks(scores, first, last)
    cdef double* totals = doubles(best_scores)
    cdef int32_t* path = ints(states)
    cdef double* delta = doubles(table)
    with nogil:
        while blocks.advance():
            blocks.lattice.maximise(path + blocks.token)
            blocks.put_totals(totals)
            if delta != NULL:
                blocks.put_rows(blocks.lattice.forward, delta)


def log_messages(scores, first, last, messages):
    """The log of the weight that reaches each label of each token from the tokens before it."""
    cdef _Blocks blocks = _Blocks(scores, first, last)
    cdef double* out = doubles(messages)
    cdef int64_t sequence
    with nogil:
        while blocks.advance():
            for sequence in range(blocks.lattice.count):
                blocks.lattice.log_forward(sequence)
            blocks.put_rows(blocks.lattice.marginals, out)


def complete_path(table, transitions, int64_t position, states):
    """Choose the best labels before `position` of one sequence, from its Viterbi table."""
    cdef int64_t labels = table.shape[1], stride = labels * labels * (transitions.ndim == 3)
    cdef const double* delta = doubles(table)
    cdef const double* scores = doubles(transitions)
    cdef int32_t* path = ints(states)
    cdef int64_t t
    with nogil:
        for t in reversed(range(position)):
            path[t] = best_label(
                delta + t * labels, scores + t * stride + path[t + 1], labels, labels
            )


def draw_paths(log_forward, transitions, uniforms, states):
    """Draw paths of one sequence from its last label back. The last two are (draws, tokens)."""
    cdef int64_t draws = states.shape[0], tokens = states.shape[1], labels = log_forward.shape[1]
    cdef int64_t stride = labels * labels * (transitions.ndim == 3)
    cdef const double* alpha = doubles(log_forward)
    cdef const double* scores = doubles(transitions)
    cdef const double* uniform = doubles(uniforms)
    cdef int32_t* path = ints(states)
    scratch, stamps = np.empty((labels, labels)), np.full(labels, -1, np.int64)
    cdef double* sums = doubles(scratch)  # for each next label, the running sums of the weights
    cdef int64_t* made_for = longs(stamps)
    cdef int64_t t, draw, at, after
    with nogil:
        for t in reversed(range(tokens)):
            for draw in range(draws):
                at = draw * tokens + t
                after = path[at + 1] if t + 1 < tokens else 0
                if made_for[after] != t:
                    made_for[after] = t
                    accumulate_weights(
                        alpha + t * labels, scores + t * stride + after if t + 1 < tokens else NULL,
                        labels, sums + after * labels,
                    )
                path[at] = pick(sums + after * labels, labels, uniform[at])


cdef void accumulate_weights(
    const double* row, const double* column, int64_t labels, double* out
) noexcept nogil:
    cdef int64_t i
    for i in range(labels):
        out[i] = row[i] + (0 if column == NULL else column[i * labels])
    cdef double peak = total(<MaxPlus*>NULL, out, labels)
    for i in range(labels):
        out[i] = fast_exp(out[i] - peak)
    for i in range(1, labels):
        out[i] += out[i - 1]


cdef inline int32_t pick(const double* sums, int64_t labels, double uniform) noexcept nogil:
    cdef double target = uniform * sums[labels - 1]
    cdef int64_t i, below = 0
    for i in range(labels - 1):
        below += sums[i] <= target
    return <int32_t>below
