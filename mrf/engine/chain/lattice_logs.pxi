# Forward-backward on logs, for the sequences whose weights are out of the fast path's range.

cdef void condition(Lattice lattice, int64_t token) noexcept nogil:
    """Fill the scratch table with exp(alpha[token - 1, i] + T[i, j] - peak[j]).

    The two rows after it get the columns' peaks and sums.
    """
    cdef int64_t i, j, labels = lattice.labels, width = lattice.width
    cdef const double* before = lattice.forward + (token - 1) * width
    cdef const double* scores = lattice.transitions + token * lattice.stride
    cdef double* table = lattice.table
    cdef double* peaks = table + labels * width
    vector_times_matrix(<MaxPlus*>NULL, before, Matrix(scores, labels, width, width, 1), peaks)
    for i in range(labels):
        for j in range(width):
            table[i * width + j] = (before[i] + scores[i * width + j]) - peaks[j]
    exponentiate(table, labels * width)
    fill(peaks + width, 0, width)
    for i in range(labels):
        add_scaled(peaks + width, table + i * width, 1, width)


cdef int forward_in_logs(Lattice lattice, int64_t sequence) except -1 nogil:
    """Leave log alpha, less its peak, in `forward`, and the message into it in `marginals`."""
    cdef int64_t token, j, labels = lattice.labels, width = lattice.width
    cdef double* message = lattice.table + labels * width
    cdef double* row = NULL
    cdef double peak, offset = 0
    fill(message, 0, labels)
    for token in range(lattice.starts[sequence], lattice.starts[sequence + 1]):
        if row != NULL:
            condition(lattice, token)
            for j in range(labels):
                message[j] += fast_log(message[width + j])
        row = lattice.forward + token * width
        for j in range(labels):
            lattice.marginals[token * width + j] = offset + message[j]
            row[j] = message[j] + lattice.emissions[token * width + j]
        peak = total(<MaxPlus*>NULL, row, labels)
        offset += peak
        scale(<MaxPlus*>NULL, row, -peak if peak > -INFINITY else 0.0, labels)
        spend(lattice, 8 * labels * width)
    lattice.totals[sequence] = 0 if row == NULL else offset + total(<LogSum*>NULL, row, labels)
    return 0


cdef void edge_in_logs(Lattice lattice, int64_t token) noexcept nogil:
    """Fill the scratch table with the marginals of the edge into a token."""
    # P(y[t-1] = i, y[t] = j) = P(y[t] = j) P(y[t-1] = i | y[t] = j), the latter from `condition`.
    cdef int64_t i, j, width = lattice.width
    cdef double* ratios = lattice.table + (lattice.labels + 1) * width
    condition(lattice, token)
    for j in range(width):
        ratios[j] = lattice.marginals[token * width + j] / ratios[j] if ratios[j] > 0 else 0.0
    for i in range(lattice.labels):
        for j in range(width):
            lattice.table[i * width + j] *= ratios[j]


cdef int backward_in_logs(Lattice lattice, int64_t sequence, double factor) except -1 nogil:
    cdef int64_t token, i, labels = lattice.labels, width = lattice.width
    cdef int64_t last = lattice.starts[sequence + 1] - 1
    cdef double* row = lattice.marginals + last * width
    copy_rows(lattice.forward + last * width, labels, row, width, 1)
    exponentiate(row, labels)
    if lattice.totals[sequence] > -INFINITY:
        scale(<SumProduct*>NULL, row, factor / total(<SumProduct*>NULL, row, labels), labels)
    else:
        fill(row, 0, width)
    for token in range(last, lattice.starts[sequence], -1):
        edge_in_logs(lattice, token)
        row -= width
        fill(row, 0, width)
        if lattice.stride:
            fill(lattice.edges + token * lattice.stride, 0, lattice.stride)
        for i in range(labels):
            row[i] = total(<SumProduct*>NULL, lattice.table + i * width, width)
        add_scaled(lattice.edges + token * lattice.stride, lattice.table, 1, labels * width)
        spend(lattice, 8 * labels * width)
    return 0
