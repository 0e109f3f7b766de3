"""Models in the UAI competitions' format, dense or sparse, and in LG, which holds natural logs."""

from __future__ import annotations

import math
from collections.abc import Iterator
from itertools import pairwise
from typing import Any

import numpy as np
from numpy.typing import NDArray

from mrf.engine import tables
from mrf.engine.factors import Factors, Floats, Ints, Longs, starts_of
from mrf.files import StrPath, writing
from mrf.io.tokens import Run, Tokens, as_weights
from mrf.model.factor_graph import FactorGraph
from mrf.model.variables import Variables

_TYPES = ("MARKOV", "BAYES", "SPARSEMARKOV", "SPARSEBAYES")


def read_uai(path: StrPath, logs: bool = False) -> FactorGraph:
    tokens = Tokens(path)
    kind = tokens.word(0).upper()
    if kind not in _TYPES:
        raise tokens.unexpected(0, "MARKOV or BAYES (a comment starts with #)")
    tokens.position = 1
    variable_count = tokens.count("the number of variables")
    counts = tokens.whole(tokens.take(variable_count, "numbers of states"), "a number of states", 1)
    factor_count, scopes_start = tokens.count("the number of factors"), tokens.position
    arities, scopes = tokens.lists(factor_count)
    tokens.check_lists(len(arities), factor_count, "variables")
    members = tokens.whole(scopes, "a variable", 0, variable_count - 1)
    starts = starts_of(arities)
    if (repeat := tables.first_repeat(variable_count, starts, members)) >= 0:
        place = scopes_start + starts[repeat] + repeat
        raise tokens.error(place, f"factor {repeat} has a variable twice")
    tables_start = tokens.position
    if kind.startswith("SPARSE"):
        shapes = [counts[members[starts[f] : starts[f + 1]]].tolist() for f in range(factor_count)]
        sizes, values = _sparse_tables(tokens, shapes, logs)
        factors = Factors.ragged(counts, arities, members, sizes, values)
    else:
        lengths, entries = tokens.lists(factor_count)
        factors = Factors.ragged(counts, arities, members, lengths, entries.values)
        _check_sizes(tokens, factors, tables_start)
        tokens.check_lists(len(lengths), factor_count, "entries")
        factors = factors._replace(values=tokens.logs(entries, logs))
    tokens.finish()
    return FactorGraph.from_snapshot(Variables(counts), factors)


def _check_sizes(tokens: Tokens, factors: Factors, tables_start: int) -> None:
    """A wrong count shifts all that follows, so it is reported before anything later."""
    if (wrong := tables.first_misfit(factors)) >= 0:
        size = math.prod(factors.cardinalities[factors.scope(wrong)[:64]].tolist())
        place = tables_start + factors.table_starts[wrong] + wrong
        raise tokens.unexpected(place, f"{size}, the number of entries of factor {wrong}")


def _sparse_tables(tokens: Tokens, shapes: list[list[int]], logs: bool) -> tuple[list[int], Floats]:
    sizes = [math.prod(shape) if len(shape) <= 32 else 2**64 for shape in shapes]
    tokens.check_unlisted(sum(sizes))
    values, starts = np.empty(sum(sizes)), starts_of(sizes)
    for factor, shape in enumerate(shapes):
        table = values[starts[factor] : starts[factor + 1]].reshape(shape)
        table[...] = tokens.logs(tokens.take(1, "default value"), logs)[0]
        listed = tokens.count("the number of listed entries", table.size)
        columns = tokens.columns(listed, len(shape) + 1, f"numbers for factor {factor}")
        table.flat[_entries(tokens, columns[:-1], shape, listed)] = tokens.logs(columns[-1], logs)
    return sizes, values


def _entries(tokens: Tokens, columns: list[Run], shape: list[int], listed: int) -> Ints:
    entries = np.zeros(listed, np.int32)
    for column, count in zip(columns, shape, strict=True):
        entries = entries * count + tokens.whole(column, "a state", 0, count - 1)
    return entries


def write_uai(model: FactorGraph, path: StrPath, logs: bool = False) -> None:
    factors = model.snapshot()[1].dense()
    factors = factors if logs else as_weights(factors)
    counts, scopes, values = factors.cardinalities, factors.scope_variables, factors.values
    with writing(path) as file:
        file.write(b"MARKOV\n" + _counted(counts, "\n") + b"%d\n" % factors.factor_count)
        file.writelines(_counted(scope, " ") for scope in _runs(scopes, factors.scope_starts))
        texts = [_counted(table, "\n") for table in _runs(values, factors.table_starts)]
        file.writelines(b"\n" + texts[table] for table in factors.table_ids.tolist())


def _runs(items: NDArray[Any], starts: Longs) -> Iterator[NDArray[Any]]:
    return (items[start:stop] for start, stop in pairwise(starts.tolist()))


def _counted(numbers: NDArray[Any], separator: str) -> bytes:
    return f"{len(numbers)}{separator}{' '.join(map(repr, numbers.tolist()))}\n".encode()
