"""Splitting the buckets of variable elimination into mini-buckets of bounded size."""

from __future__ import annotations

import math
from collections.abc import Iterable
from dataclasses import dataclass, field
from itertools import chain

import numpy as np

from mrf.engine.factors import FREE, Factors, Ints, Longs, starts_of

_MOST_CANDIDATES = 16  # a table tries the newest mini-buckets only, so that a hub takes linear time


@dataclass(slots=True)
class _MiniBucket:
    clique: set[int]
    size: int
    inputs: list[int] = field(default_factory=list)


class Partition:
    """Mini-buckets of at most `largest` entries, unless one factor has more.

    Mini-bucket b owns two tables, numbered after the model's factors: its message at 2b, and at
    2b + 1 its shift, on the variables that all mini-buckets of its bucket have.
    """

    def __init__(self, factors: Factors, fixed: Ints, order: Ints, largest: float) -> None:
        self._factors, self.order, self._largest = factors, order, largest
        self._states: list[int] = factors.cardinalities.tolist()
        self._scopes: list[list[int]] = []  # of the new tables
        self._sizes: list[int] = []
        self._inputs: list[list[int]] = []
        self._counts: list[int] = []  # of mini-buckets in each bucket
        self._roots: list[int] = []  # the tables with no free variable
        self.work = self.most_input_entries = 0
        position = np.zeros(len(fixed), np.int64)
        position[order] = np.arange(len(order))
        self._position: list[int] = position.tolist()
        self._waiting: list[list[tuple[int, int, set[int]]]] = [[] for _ in order]
        self._send_factors(fixed)
        for variable, tables in zip(order.tolist(), self._waiting, strict=True):
            self._eliminate(variable, self._split(variable, tables))
            tables.clear()

    @property
    def is_exact(self) -> bool:
        return len(self._inputs) == len(self._counts)

    @property
    def memory(self) -> float:
        """The bytes of the tables and their marginals, and of room to work on one mini-bucket."""
        entries = sum(self._sizes) + len(self._factors.values)
        return 8.0 * (2 * entries + self.most_input_entries + max(self._sizes, default=0))

    def tables(self) -> Factors:
        """The model's factors and then the new tables, which hold zeros."""
        counts = self._factors.cardinalities
        arities, variables = list(map(len, self._scopes)), list(chain.from_iterable(self._scopes))
        new = Factors.ragged(counts, arities, variables, self._sizes, np.zeros(sum(self._sizes)))
        return Factors.join(counts, [self._factors, new])

    def layout(self) -> tuple[Longs, Longs, Ints, Ints]:
        """Each bucket's first mini-bucket, each one's first input, the inputs, and the roots."""
        inputs = np.fromiter(chain.from_iterable(self._inputs), np.int32)
        input_starts = starts_of(list(map(len, self._inputs)))
        return starts_of(self._counts), input_starts, inputs, np.array(self._roots, np.int32)

    def _send_factors(self, fixed: Ints) -> None:
        factors, free = self._factors, (fixed == FREE).tolist()
        variables, starts = factors.scope_variables.tolist(), factors.scope_starts.tolist()
        self._factor_sizes: list[int] = factors.dense_sizes()[factors.table_ids].tolist()
        for factor, size in enumerate(self._factor_sizes):
            scope = {v for v in variables[starts[factor] : starts[factor + 1]] if free[v]}
            self._send(factor, size, scope)

    def _send(self, table: int, size: int, scope: set[int]) -> None:
        if scope:
            self._waiting[min(map(self._position.__getitem__, scope))].append((size, table, scope))
        else:
            self._roots.append(table)

    def _split(self, variable: int, tables: list[tuple[int, int, set[int]]]) -> list[_MiniBucket]:
        """The largest table first, each to the mini-bucket that it makes grow least."""
        parts: list[_MiniBucket] = []
        for _, table, scope in sorted(tables, reverse=True):
            best, least = None, math.inf
            for part in parts[-_MOST_CANDIDATES:]:
                growth = self._size(scope - part.clique)
                if growth < least and (growth == 1 or growth * part.size <= self._largest):
                    best, least = part, growth
            if best is None:
                parts.append(_MiniBucket(set(scope), self._size(scope), [table]))
            else:
                best.clique |= scope
                best.size *= int(least)
                best.inputs.append(table)
        return parts or [_MiniBucket({variable}, self._states[variable])]

    def _eliminate(self, variable: int, parts: list[_MiniBucket]) -> None:
        shared = set.intersection(*(p.clique for p in parts)) if len(parts) > 1 else {variable}
        self._counts.append(len(parts))
        for part in parts:
            message = self._factors.factor_count + len(self._scopes)
            separator, size = part.clique - {variable}, part.size // self._states[variable]
            self._scopes += [self._in_order(separator), self._in_order(shared)]
            self._sizes += [size, self._size(shared)]
            self._inputs.append([*part.inputs, message + 1])
            self._send(message, size, separator)
            self.work += part.size
            entries = sum(map(self._entries, self._inputs[-1]))
            self.most_input_entries = max(self.most_input_entries, entries)

    def _entries(self, table: int) -> int:
        new = table - len(self._factor_sizes)
        return self._factor_sizes[table] if new < 0 else self._sizes[new]

    def _in_order(self, variables: set[int]) -> list[int]:
        return sorted(variables, key=self._position.__getitem__)

    def _size(self, variables: Iterable[int]) -> int:
        return math.prod(map(self._states.__getitem__, variables))
