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


cdef int backward_in_logs(Lattice lattice, int64_t sequence, double factor) except -1 nogil:
    # P(y[t-1] = i, y[t] = j) = P(y[t] = j) P(y[t-1] = i | y[t] = j), the latter from `condition`.
    cdef int64_t token, i, j, labels = lattice.labels, width = lattice.width
    cdef int64_t last = lattice.starts[sequence + 1] - 1
    cdef double* ratios = lattice.table + (labels + 1) * width
    cdef double* row = lattice.marginals + last * width
    cdef double* line
    copy_rows(lattice.forward + last * width, labels, row, width, 1)
    exponentiate(row, labels)
    if lattice.totals[sequence] > -INFINITY:
        scale(<SumProduct*>NULL, row, factor / total(<SumProduct*>NULL, row, labels), labels)
    else:
        fill(row, 0, width)
    for token in range(last, lattice.starts[sequence], -1):
        condition(lattice, token)
        for j in range(width):
            ratios[j] = row[j] / ratios[j] if ratios[j] > 0 else 0.0
        row -= width
        fill(row, 0, width)
        if lattice.stride:
            fill(lattice.edges + token * lattice.stride, 0, lattice.stride)
        for i in range(labels):
            line = lattice.table + i * width
            for j in range(width):
                line[j] *= ratios[j]
            row[i] = total(<SumProduct*>NULL, line, width)
        add_scaled(lattice.edges + token * lattice.stride, lattice.table, 1, labels * width)
        spend(lattice, 8 * labels * width)
    return 0
