# Products of STREAMS rows with a matrix, in tiles whose sums stay in registers.

cdef struct Product:  # out[r][c] = the sum over i of rows[r][i * step] * matrix[i * width + c]
    const double* rows[STREAMS]
    double* out[STREAMS]
    const double* matrix
    int64_t step
    int64_t inner
    int64_t width


ctypedef fused TileRow:
    One
    Two
    Three


cdef inline void multiply_tile(
    Semiring* ring, TileRow* kind, const Product* product, int64_t at
) noexcept nogil:
    """The columns from `at` on. A wide tile may read past the matrix's rows, and drops that."""
    cdef TileRow[STREAMS] sums
    cdef const double* line = product.matrix + at
    cdef const double* end = line + product.inner * product.width
    cdef int64_t r, c, i = 0, columns = sizeof(TileRow) // sizeof(double)
    for r in range(STREAMS):
        fill(sums[r].columns, zero(ring), columns)
    while line < end:  # gcc would rearrange a counted loop, and move the sums to memory
        for c in range(columns):
            for r in range(STREAMS):
                sums[r].columns[c] = plus(
                    ring, sums[r].columns[c], times(ring, product.rows[r][i], line[c])
                )
        line += product.width
        i += product.step
    for r in range(STREAMS):
        for c in range(columns // QUAD):
            if TileRow is not Three or at + c * QUAD < product.width:
                memcpy(product.out[r] + at + c * QUAD, &sums[r].columns[c * QUAD], 8 * QUAD)


cdef inline void multiply(Semiring* ring, const Product* product) noexcept nogil:
    cdef int64_t at = 0
    if Semiring is MaxPlus:  # gcc leaves the maxima of a narrower tile scalar
        while at < product.width:
            multiply_tile(ring, <Three*>NULL, product, at)
            at += 3 * QUAD
    else:
        while at + 2 * QUAD <= product.width:
            multiply_tile(ring, <Two*>NULL, product, at)
            at += 2 * QUAD
        if at < product.width:
            multiply_tile(ring, <One*>NULL, product, at)


cdef inline int64_t multiply_row_tile(
    TileRow* kind, const double* row, const Matrix* matrix, int64_t at, double* out
) noexcept nogil:
    cdef TileRow sums
    cdef const double* line = matrix.values + at
    cdef const double* end = line + matrix.rows * matrix.columns
    cdef int64_t c, columns = sizeof(TileRow) // sizeof(double)
    fill(sums.columns, 0, columns)
    while line < end:
        add_scaled(sums.columns, line, row[0], columns)
        row, line = row + 1, line + matrix.columns
    for c in range(columns):  # memcpy would write half vectors, which stall the next read
        out[at + c] = sums.columns[c]
    return columns


cdef inline void multiply_row(const double* row, const Matrix* matrix, double* out) noexcept nogil:
    """One stream alone. On short padded rows, this is twice as fast as `vector_times_matrix`."""
    cdef int64_t at = 0
    while at + 3 * QUAD <= matrix.columns:
        at += multiply_row_tile(<Three*>NULL, row, matrix, at, out)
    if at + 2 * QUAD <= matrix.columns:
        multiply_row_tile(<Two*>NULL, row, matrix, at, out)
    elif at < matrix.columns:
        multiply_row_tile(<One*>NULL, row, matrix, at, out)


cdef inline void multiply_step(
    Semiring* ring,
    Lattice lattice,
    const int64_t* tokens,
    const double* source,
    Matrix matrix,
    int64_t stride,
    double* out,
) noexcept nogil:
    """For each token of a step: its row of `out` is its row of `source` times its matrix."""
    cdef Product product
    cdef const double* first = matrix.values
    cdef int64_t r, width = lattice.width
    if tokens[1] == IDLE:
        matrix.values = first + tokens[0] * stride
        source, out = source + tokens[0] * width, out + tokens[0] * width
        if Semiring is SumProduct and matrix.column_stride == 1 and width < 2 * WIDE:
            multiply_row(source, &matrix, out)
        else:
            vector_times_matrix(ring, source, matrix, out)
        return
    for r in range(STREAMS):
        product.rows[r] = source + (tokens[0] if tokens[r] == IDLE else tokens[r]) * width
        product.out[r] = lattice.table if tokens[r] == IDLE else out + tokens[r] * width
    product.matrix, product.step, product.inner, product.width = first, 1, matrix.rows, width
    multiply(ring, &product)


cdef void add_outer_products(Lattice lattice, int64_t first, int64_t count) noexcept nogil:
    """edges[i, j] += the sum over `count` tokens t of forward[t - 1, i] * weights[t, j]."""
    cdef Product product
    cdef int64_t group, r, width = lattice.width
    product.matrix, product.step = lattice.weights + first * width, width
    product.inner, product.width = count, width
    for group in range(width // STREAMS):
        for r in range(STREAMS):
            product.rows[r] = lattice.forward + (first - 1) * width + group * STREAMS + r
            product.out[r] = lattice.table + r * width
        multiply(<SumProduct*>NULL, &product)
        add_scaled(lattice.edges + group * STREAMS * width, lattice.table, 1, STREAMS * width)
