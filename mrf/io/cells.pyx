"""Splitting CSV text into cells, with no Python object for a cell that was seen lately."""

from cpython.exc cimport PyErr_CheckSignals
from cpython.unicode cimport PyUnicode_AsUTF8AndSize
from libc.stdint cimport int32_t, int64_t, uint8_t, uint32_t
from libc.string cimport memset

from mrf.engine.buffers cimport ints, longs

import numpy as np

cdef enum:
    CACHE_BITS = 12

cdef struct Cursor:
    const char* at  # the text ends in a newline, at which every scan stops
    const char* last
    int64_t line

cdef struct Cell:
    const char* start
    int64_t length
    int32_t code

cdef struct Row:
    int64_t start  # of its cells among the codes
    int64_t width
    int64_t extent  # the width without any empty cells at the end
    int64_t line


def split(str text, str separator):
    """The distinct words, the index among them of each cell, and a `Row` for each non-empty row.

    Word 0 is the empty one. Words have lost their quotation marks and the spaces around them.
    """
    if not text.endswith("\n"):
        text += "\n"
    cdef Py_ssize_t size
    cdef const char* first = PyUnicode_AsUTF8AndSize(text, &size)
    cdef Cursor cursor = Cursor(first, first + size - 1, 1)
    cdef Cell[1 << CACHE_BITS] cache
    cdef uint8_t[256] stops
    memset(cache, 0, sizeof(cache))
    memset(stops, 0, sizeof(stops))
    stops[ord(separator)] = stops[c"\n"] = stops[c"\r"] = True

    words, codes, rows = {"": 0}, np.empty(size, np.int32), np.empty((1024, 4), np.int64)
    cdef int32_t* code = ints(codes)
    cdef Row* found = <Row*>longs(rows)
    cdef int64_t cell_count = 0, row_count = 0, capacity = len(rows)
    while cursor.at <= cursor.last:
        if row_count == capacity:
            rows = np.concatenate([rows, np.empty_like(rows)])
            found, capacity = <Row*>longs(rows), len(rows)
        found[row_count] = read_row(&cursor, stops, cache, words, code, cell_count)
        if found[row_count].extent:
            cell_count += found[row_count].width
            row_count += 1
        if cursor.line % 4096 == 0:
            PyErr_CheckSignals()
    return list(words), codes[:cell_count], rows[:row_count]


cdef inline Row read_row(
    Cursor* cursor, const uint8_t* stops, Cell* cache, dict words, int32_t* codes, int64_t start
) except *:
    cdef Row row = Row(start, 0, 0, cursor.line)
    cdef char stop = 0
    while stop != c"\n" and stop != c"\r":
        codes[start + row.width] = read_cell(cursor, stops, cache, words)
        row.width += 1
        row.extent = row.width if codes[start + row.width - 1] else row.extent
        stop = cursor.at[0]
        cursor.at += 1
    cursor.at += stop == c"\r" and cursor.at[0] == c"\n"
    cursor.line += 1
    return row


cdef inline int32_t read_cell(
    Cursor* cursor, const uint8_t* stops, Cell* cache, dict words
) except -1:
    while cursor.at[0] == c" ":
        cursor.at += 1
    cdef const char* start = cursor.at
    cdef uint32_t mixed = skip_quoted(cursor) if start[0] == c'"' else 0
    cdef const char* at = cursor.at
    while not stops[<uint8_t>at[0]]:
        mixed = 31 * mixed + at[0]
        at += 1
    cursor.at = at
    cdef Cell* seen = &cache[<uint32_t>(mixed * 2654435769U) >> (32 - CACHE_BITS)]
    if not matches(seen, start, at - start):
        seen[0] = Cell(start, at - start, look_up(words, start[:at - start].decode()))
    return seen.code


cdef inline uint32_t skip_quoted(Cursor* cursor) noexcept:
    """Move past the closing quotation mark, and return a hash of what was passed."""
    cdef uint32_t mixed = 0
    cdef bint is_open = False
    while cursor.at < cursor.last and (is_open or cursor.at[0] == c'"'):
        is_open ^= cursor.at[0] == c'"'
        cursor.line += cursor.at[0] == c"\n"
        mixed = 31 * mixed + cursor.at[0]
        cursor.at += 1
    return mixed


cdef inline bint matches(const Cell* cell, const char* start, int64_t length) noexcept:
    """Cells are short, so this is faster than a call to memcmp."""
    cdef int64_t i = 0
    if cell.length != length:
        return False
    while i < length and cell.start[i] == start[i]:
        i += 1
    return i == length


cdef int32_t look_up(dict words, str cell) except -1:
    word = cell.strip()
    if len(word) > 1 and word.startswith('"') and word.endswith('"'):
        word = word[1:len(word) - 1].replace('""', '"').strip()
    return words.setdefault(word, len(words))
