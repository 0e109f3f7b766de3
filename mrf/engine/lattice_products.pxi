# Products of STREAMS rows with a matrix, in tiles whose sums stay in registers.

cdef struct Product:  # out[r][c] = the sum over i of rows[r][i * step] * matrix[i * width + c]
    const double* rows[STREAMS]
    double* out[STREAMS]
    const double* matrix
    int64_t step
    int64_t inner
    int64_t width
    bint adds  # to what `out` holds


cdef inline void multiply_tile(
    Semiring* ring, const Product* product, int64_t at, int64_t columns
) noexcept nogil:
    """Some columns from `at` on. Their number is a constant wherever this is inlined."""
    cdef double[STREAMS][3 * QUAD] sums
    cdef const double* line = product.matrix + at
    cdef double* out
    cdef double factor
    cdef int64_t i, r, c
    for r in range(STREAMS):
        for c in range(columns):
            sums[r][c] = zero(ring)
    for i in range(product.inner):
        for r in range(STREAMS):
            factor = product.rows[r][i * product.step]
            for c in range(columns):
                sums[r][c] = plus(ring, sums[r][c], times(ring, factor, line[c]))
        line += product.width
    for r in range(STREAMS):
        out = product.out[r] + at
        if product.adds:
            for c in range(columns):
                out[c] += sums[r][c]
        else:
            for c in range(columns):
                out[c] = sums[r][c]


cdef void multiply(Semiring* ring, const Product* product) noexcept nogil:
    cdef int64_t at = 0
    while at + 3 * QUAD <= product.width:
        multiply_tile(ring, product, at, 3 * QUAD)
        at += 3 * QUAD
    if at + 2 * QUAD == product.width:
        multiply_tile(ring, product, at, 2 * QUAD)
    elif at < product.width:
        multiply_tile(ring, product, at, QUAD)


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
    if stride or tokens[1] == IDLE:
        matrix.values = first + tokens[0] * stride
        vector_times_matrix(ring, source + tokens[0] * width, matrix, out + tokens[0] * width)
        return
    for r in range(STREAMS):
        product.rows[r] = source + (tokens[0] if tokens[r] == IDLE else tokens[r]) * width
        product.out[r] = lattice.table if tokens[r] == IDLE else out + tokens[r] * width
    product.matrix, product.step, product.inner = first, 1, matrix.rows
    product.width, product.adds = width, False
    multiply(ring, &product)


cdef void add_outer_products(
    const double* left, const double* right, int64_t count, int64_t width, double* out
) noexcept nogil:
    """out[i, j] += the sum over t of left[t, i] * right[t, j], for a square `out`."""
    cdef Product product
    cdef int64_t group, r
    product.matrix, product.step, product.inner = right, width, count
    product.width, product.adds = width, True
    for group in range(width // STREAMS):
        for r in range(STREAMS):
            product.rows[r] = left + group * STREAMS + r
            product.out[r] = out + (group * STREAMS + r) * width
        multiply(<SumProduct*>NULL, &product)
