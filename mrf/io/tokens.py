"""A file as a stream of numbers, with errors that name the line. UAI and libDAI files are such."""

from __future__ import annotations

import codecs
import sys
from collections.abc import Callable
from typing import NamedTuple

import numpy as np

from mrf.engine import tables
from mrf.engine.factors import Factors, Floats, Ints, Longs, starts_of
from mrf.errors import FormatError
from mrf.files import StrPath, read_bytes
from mrf.io import scanner
from mrf.model.potentials import LARGEST_LOG, to_weights
from mrf.model.variables import MOST_STATES

MOST_UNLISTED_ENTRIES = 2**27  # in a sparse file, whose size says nothing of its tables'


class Run(NamedTuple):
    """Numbers from a file, and the position there of each."""

    values: Floats
    position: Callable[[int], int]


class Tokens:
    """Reads a file's tokens in order. Each method takes the words for what it expects."""

    def __init__(self, path: StrPath) -> None:
        self.path, self.text = path, read_bytes(path).removeprefix(codecs.BOM_UTF8)
        self.numbers = scanner.scan(self.text)
        self.position = 0

    @property
    def remaining(self) -> int:
        return len(self.numbers) - self.position

    def word(self, position: int) -> str:
        start, stop = scanner.locate(self.text, position)
        return self.text[start : min(stop, start + 40)].decode(errors="replace")

    def error(self, position: int, cause: str) -> FormatError:
        start, _ = scanner.locate(self.text, max(0, min(position, len(self.numbers) - 1)))
        return FormatError.at(self.path, len((self.text[:start] + b".").splitlines()), cause)

    def unexpected(self, position: int, expected: str) -> FormatError:
        found = repr(self.word(position)) if position < len(self.numbers) else "the end of the file"
        return self.error(position, f"expected {expected}, found {found}")

    def take(self, count: int, what: str) -> Run:
        start = self.position
        if count > self.remaining:
            cause = f"the file ends too soon: expected {count} {what}, and {self.remaining} follow"
            raise self.error(len(self.numbers), cause)
        self.position += count
        return Run(self.numbers[start : self.position], lambda index: start + index)

    def count(self, what: str, highest: int = MOST_STATES) -> int:
        value = float(self.numbers[self.position]) if self.remaining else -1.0
        if not (0 <= value <= highest and value.is_integer()):
            raise self.unexpected(self.position, f"{what}, from 0 to {highest}")
        self.position += 1
        return int(value)

    def columns(self, rows: int, width: int, what: str) -> list[Run]:
        start, block = self.position, self.take(rows * width, what).values.reshape(rows, width)

        def column(index: int) -> Run:
            return Run(block[:, index].copy(), lambda row: start + row * width + index)

        return [column(index) for index in range(width)]

    def lists(self, count: int) -> tuple[Longs, Run]:
        """The lengths and items of up to `count` lists, each of which starts with its length."""
        start = self.position
        lengths, items, self.position = scanner.counted_lists(self.numbers, start, count)

        def position(index: int) -> int:
            return start + index + int(starts_of(lengths).searchsorted(index, side="right"))

        return lengths, Run(items, position)

    def check_lists(self, found: int, count: int, what: str) -> None:
        """Say what stopped `lists`, if it found too few."""
        if found < count:
            name = f"{what} of factor {found}"
            self.take(self.count(f"the number of {name}"), name)

    def whole(self, run: Run, what: str, lowest: int = 0, highest: int = MOST_STATES) -> Ints:
        wrong = scanner.first_not_whole(run.values, lowest, highest)
        if wrong >= 0:
            raise self.unexpected(run.position(wrong), f"{what}, from {lowest} to {highest}")
        return run.values.astype(np.int32)

    def logs(self, run: Run, are_logs: bool = False) -> Floats:
        """Checked table entries, as logs."""
        limits = (-np.inf, LARGEST_LOG) if are_logs else (0, sys.float_info.max)
        wrong = tables.first_outside(run.values, *limits)
        if wrong >= 0:
            weight = "a weight: 0 or a positive number that a float holds (for logs, use .lg)"
            raise self.unexpected(run.position(wrong), "a log weight" if are_logs else weight)
        logs = run.values.copy()
        if not are_logs:
            tables.take_logs(logs)
        return logs

    def finish(self) -> None:
        if self.remaining:
            raise self.unexpected(self.position, "the end of the file")

    def check_unlisted(self, entries: int) -> None:
        if entries > MOST_UNLISTED_ENTRIES:
            cause = f"the tables would have more than {MOST_UNLISTED_ENTRIES:,} entries"
            raise self.error(self.position - 1, cause)


def as_weights(factors: Factors) -> Factors:
    """Dense factors with weights in place of logs, or an error if a weight would be lost."""
    logs = factors.values
    extreme = np.flatnonzero((np.abs(logs) > 708) & (logs > -np.inf))
    if extreme.size:
        table = factors.table_starts.searchsorted(extreme[0], side="right") - 1
        raise FormatError(
            f"factor {np.argmax(factors.table_ids == table)} has the log weight "
            f"{logs[extreme[0]]:g}, whose weight a float cannot hold. "
            "Write logs instead, to a .lg or .mrf file"
        )
    return factors._replace(values=to_weights(logs))
