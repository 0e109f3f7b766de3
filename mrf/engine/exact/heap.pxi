# A binary heap of numbered items whose priorities can change. The least comes first.

cdef struct HeapEntry:
    double priority
    int32_t item


cdef struct Heap:
    HeapEntry* entries
    int32_t* positions  # of each item in entries
    int64_t size


cdef inline void push(Heap* heap, int32_t item, double priority) noexcept nogil:
    heap.size += 1
    settle(heap, heap.size - 1, HeapEntry(priority, item))


cdef inline int32_t pop(Heap* heap) noexcept nogil:
    cdef int32_t item = heap.entries[0].item
    heap.size -= 1
    settle(heap, 0, heap.entries[heap.size])
    return item


cdef inline void reprioritise(Heap* heap, int32_t item, double priority) noexcept nogil:
    settle(heap, heap.positions[item], HeapEntry(priority, item))


cdef void settle(Heap* heap, int64_t hole, HeapEntry entry) noexcept nogil:
    """Move a hole up or down until `entry` belongs in it."""
    cdef int64_t child
    while hole > 0 and entry.priority < heap.entries[(hole - 1) // 2].priority:
        place(heap, hole, heap.entries[(hole - 1) // 2])
        hole = (hole - 1) // 2
    while 2 * hole + 1 < heap.size:
        child = 2 * hole + 1
        if child + 1 < heap.size:
            child += heap.entries[child + 1].priority < heap.entries[child].priority
        if not heap.entries[child].priority < entry.priority:
            break
        place(heap, hole, heap.entries[child])
        hole = child
    place(heap, hole, entry)


cdef inline void place(Heap* heap, int64_t position, HeapEntry entry) noexcept nogil:
    heap.entries[position] = entry
    heap.positions[entry.item] = position
