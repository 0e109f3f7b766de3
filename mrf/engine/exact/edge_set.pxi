# A set of undirected edges: a matrix of bits for a small graph, and a hash table for a large one.

cdef enum:
    MOST_MATRIX_NODES = 2048

cdef uint64_t GOLDEN = 0x9E3779B97F4A7C15ULL


cdef struct EdgeSet:
    uint64_t* slots
    int64_t slot_count
    int64_t row_slots  # of the matrix; 0 for a hash table
    int64_t size  # keys in the hash table


cdef int start_edges(EdgeSet* edges, int64_t node_count) except -1 nogil:
    edges.row_slots = node_count // 64 + 1 if node_count <= MOST_MATRIX_NODES else 0
    edges.slot_count = node_count * edges.row_slots if edges.row_slots else 8 * node_count
    edges.slots = <uint64_t*>zeroed(edges.slot_count, sizeof(uint64_t))
    return 0


cdef int copy_edges(EdgeSet* copy, const EdgeSet* edges) except -1 nogil:
    cdef uint64_t* slots = <uint64_t*>zeroed(edges.slot_count, sizeof(uint64_t))
    memcpy(slots, edges.slots, edges.slot_count * sizeof(uint64_t))
    copy[0] = edges[0]
    copy.slots = slots
    return 0


cdef inline uint64_t edge_key(uint64_t a, uint64_t b) noexcept nogil:
    return a << 32 | b if a < b else b << 32 | a


cdef inline uint64_t* slot_of(const EdgeSet* edges, uint64_t key) noexcept nogil:
    """The slot that holds a key, or the empty one where it belongs."""
    cdef int64_t slot = ((key * GOLDEN) >> 32) * <uint64_t>edges.slot_count >> 32
    while edges.slots[slot] != key and edges.slots[slot] != 0:
        slot = slot + 1 if slot + 1 < edges.slot_count else 0
    return edges.slots + slot


cdef inline bint has_edge(const EdgeSet* edges, int32_t a, int32_t b) noexcept nogil:
    if edges.row_slots:
        return edges.slots[a * edges.row_slots + (b >> 6)] >> (b & 63) & 1
    return slot_of(edges, edge_key(a, b))[0] != 0


cdef inline int insert_edge(EdgeSet* edges, int32_t a, int32_t b) except -1 nogil:
    if edges.row_slots:
        edges.slots[a * edges.row_slots + (b >> 6)] |= <uint64_t>1 << (b & 63)
        edges.slots[b * edges.row_slots + (a >> 6)] |= <uint64_t>1 << (a & 63)
        return 0
    slot_of(edges, edge_key(a, b))[0] = edge_key(a, b)
    edges.size += 1
    return grow_edges(edges) if 2 * edges.size > edges.slot_count else 0


cdef int grow_edges(EdgeSet* edges) except -1 nogil:
    cdef EdgeSet old = edges[0]
    cdef int64_t slot
    edges.slots = <uint64_t*>zeroed(2 * old.slot_count, sizeof(uint64_t))
    edges.slot_count = 2 * old.slot_count
    for slot in range(old.slot_count):
        if old.slots[slot]:
            slot_of(edges, old.slots[slot])[0] = old.slots[slot]
    free(old.slots)
    return 0
