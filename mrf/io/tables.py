"""CSV tables as people and spreadsheets save them: a header of names above rows of labels."""

from __future__ import annotations

import csv
import io
import re
from collections import defaultdict
from collections.abc import Iterable, Iterator, Sequence
from fractions import Fraction
from itertools import chain, count, islice
from statistics import multimode
from typing import Any

import numpy as np

from mrf.engine.factors import Floats, Ints
from mrf.errors import FormatError
from mrf.files import StrPath, read_bytes
from mrf.model.variables import brief

MISSING = -1
MISSING_MARKS = frozenset({"", "?", "na", "n/a", "#n/a", "nan", "null"})
SEPARATORS = "\t;|, "  # a tie goes to the one that is least likely to stand inside a cell
_ROWS_TO_SNIFF = 200
_ROWS_PER_BATCH = 512


def read_text(path: StrPath) -> str:
    """The whole of a UTF-8 file."""
    try:
        return read_bytes(path).decode("utf-8-sig")
    except UnicodeDecodeError as error:
        line = error.object.count(b"\n", 0, error.start) + 1
        raise FormatError.at(path, line, "this is not UTF-8 text; save it as CSV UTF-8") from None


class Table:
    """The cells of a CSV file, to be taken column by column as states or as numbers.

    The separator is a comma, semicolon, tab, bar or space. Titles above the header, empty rows
    and columns, and spaces around a cell are ignored.

    Attributes
    ----------
    names : list of str
        The header.
    """

    def __init__(self, path: StrPath) -> None:
        self.path, self._text = path, read_text(path)
        try:
            self._separator = max(SEPARATORS, key=self._regularity)
            self._header_row = self._find_header()
            cells = self._read_cells()
        except csv.Error as error:
            cause = f"{error}; is a quotation mark left open?"
            raise FormatError.at(path, self._unreadable_line(), cause) from None
        filled = cells != 0
        self._rows = np.flatnonzero(filled.any(axis=1))[1:]  # counted from the header
        if not self._rows.size:
            raise self.error(None, "the table has no rows below its header")
        columns = np.flatnonzero(filled.any(axis=0))
        self.names = [self._words[code] for code in cells[0, columns]]
        self._columns = {n: cells[self._rows, c] for n, c in zip(self.names, columns, strict=True)}
        self._check_header(columns.tolist(), cells[0, columns])

    def __len__(self) -> int:
        return len(self._rows)

    def find(self, name: str) -> str | None:
        """The column of that name, in any letter case if none matches exactly."""
        alike = [column for column in self.names if column.casefold() == name.strip().casefold()]
        return name if name in alike else alike[0] if len(alike) == 1 else None

    def column(self, name: str) -> str:
        """As `find`, for a column that has to exist."""
        found = self.find(name)
        if found is None:
            raise self.error(None, f"no column is named {name!r}; they are {brief(self.names)}")
        return found

    def states(
        self, name: str, *, allow_missing: bool = False, exact_labels: bool = False
    ) -> tuple[list[Any], Ints]:
        """A column's sorted labels, and each row's index among them, or MISSING.

        The labels are integers if all are written as such. Unless `exact_labels`, marks such as NA
        are missing values, and two spellings of one label (Yes and yes, 1 and 1.0) are an error.
        """
        codes, marks = self._columns[name], {""} if exact_labels else MISSING_MARKS
        used = [c for c in self._distinct(codes) if self._words[c].casefold() not in marks]
        used.sort(key=lambda code: _meaning(self._words[code]))
        words = [self._words[code] for code in used]
        for code, word, previous in zip(used[1:], words[1:], words, strict=False):
            if not exact_labels and _meaning(word) == _meaning(previous):
                cause = f"is also spelled {previous!r}; use one spelling, or ask for exact labels"
                raise self._cell_error(name, code, cause)
        for code, word in zip(used, words, strict=True):
            if "\n" in word or "\r" in word:
                raise self._cell_error(name, code, "spans lines; is a quotation mark left open?")
        indices = np.full(len(self._words), MISSING, np.int32)
        indices[used] = np.arange(len(used))
        states = indices[codes]
        if not allow_missing and states.min() == MISSING:
            raise self._cell_error(name, codes[states.argmin()], "is a missing value")
        are_integers = all(re.fullmatch(r"0|-?[1-9][0-9]{0,17}", word) for word in words)
        return [int(word) for word in words] if are_integers else words, states

    def numbers(self, name: str, *, whole: bool = False) -> Floats:
        """A column of non-negative numbers, such as 0.125, 0,125, 12.5% or 1/8."""
        codes = self._columns[name]
        used = self._distinct(codes)
        for mark in ",." if whole else ",":
            marked = [code for code in used if mark in self._words[code]]
            if marked and all(_THOUSANDS.fullmatch(self._words[code]) for code in marked):
                cause = f"is ambiguous: {mark!r} may mark thousands or decimals; write it plainly"
                raise self._cell_error(name, marked[0], cause)
        values = np.zeros(len(self._words))
        values[used] = [_number(self._words[code]) for code in used]
        wrong = ~np.isfinite(values) | (values < 0) | (whole & (values != np.round(values)))
        if wrong.any():
            cause = f"is not {'a whole' if whole else 'a'} number of 0 or more"
            raise self._cell_error(name, codes[wrong[codes].argmax()], cause)
        return values.take(codes)

    def line(self, row: int) -> int:
        """The line of the file on which a row ends."""
        return self._line(int(self._rows[row]))

    def error(self, row: int | None, cause: str) -> FormatError:
        """The error for a row, or for the table as a whole."""
        return FormatError.at(self.path, None if row is None else self.line(row), cause)

    def _cell_error(self, name: str, code: int, cause: str) -> FormatError:
        cell = repr(self._words[code][:40]) if code else "the empty cell"
        row = int((self._columns[name] == code).argmax())
        return self.error(row, f"{cell} in column {name!r} {cause}")

    def _distinct(self, codes: Ints) -> list[int]:
        return np.flatnonzero(np.bincount(codes)).tolist()

    def _reader(self, separator: str, size: int | None = None) -> Any:
        lines = io.StringIO(self._text[:size], newline="")
        return csv.reader(lines, delimiter=separator, skipinitialspace=True)

    def _first_rows(self, separator: str) -> Iterator[tuple[int, list[str]]]:
        rows = enumerate(self._reader(separator, csv.field_size_limit()))
        return islice(((i, row) for i, row in rows if _filled(row)), _ROWS_TO_SNIFF)

    def _regularity(self, separator: str) -> tuple[bool, bool, int]:
        widths = [len(row) for _, row in self._first_rows(separator)]
        width = max(multimode(widths), default=0)
        return width > 1, separator != " ", widths.count(width)

    def _find_header(self) -> int:
        """The first row that is as full as most rows are, but for one forgotten name."""
        rows = list(self._first_rows(self._separator))
        if not rows:
            raise FormatError.at(self.path, None, "the file is empty")
        usual = max(multimode(_filled(row) for _, row in rows))
        fewest = max(usual - 1, min(usual, 2))
        return next(i for i, row in rows if len(row) >= usual and _filled(row) >= fewest)

    def _read_cells(self) -> Ints:
        """The header and the rows below it, as indices into `_words`, where 0 is the empty one."""
        rows: Iterator[list[str]] = islice(self._reader(self._separator), self._header_row, None)
        header = next(rows)
        width, batches, done = len(header), [], 0
        spellings: dict[str, int] = defaultdict(count().__next__)
        rows = chain([header], rows)
        while batch := list(islice(rows, _ROWS_PER_BATCH)):
            if set(map(len, batch)) != {width}:
                batch = [self._fitted(row, header, done + i) for i, row in enumerate(batch)]
            cells = map(spellings.__getitem__, chain.from_iterable(batch))
            batches.append(np.fromiter(cells, np.int32, len(batch) * width))
            done += len(batch)
        words: dict[str, int] = defaultdict(count(1).__next__, {"": 0})
        stripped = np.array([words[spelling.strip()] for spelling in spellings], np.int32)
        self._words = list(words)
        return stripped[np.concatenate(batches)].reshape(done, width)

    def _fitted(self, row: list[str], header: Sequence[str], number: int) -> list[str]:
        width = len(header)
        if _filled(row[width:]) or (_filled(header[len(row) :]) and _filled(row)):
            cause = f"the header has {width} cells, and this row has {len(row)}: {brief(row)}"
            raise FormatError.at(self.path, self._line(number), cause)
        return row[:width] + [""] * (width - len(row))

    def _check_header(self, positions: list[int], header: Ints) -> None:
        for index, name in enumerate(self.names):
            if not name or self.names.index(name) < index:
                fault = f"repeats the name {name!r}" if name else "has no name"
                cause = f"column {positions[index] + 1} of the header {fault}"
                raise FormatError.at(self.path, self._line(0), cause)
        echoes = [cells == code for cells, code in zip(self._columns.values(), header, strict=True)]
        if echoes[0].any() and all(np.array_equal(echo, echoes[0]) for echo in echoes):
            raise self.error(int(echoes[0].argmax()), "the header is repeated")

    def _line(self, rows_below_header: int) -> int:
        reader = self._reader(self._separator)
        next(islice(reader, self._header_row + rows_below_header, None))
        return int(reader.line_num)

    def _unreadable_line(self) -> int:
        reader, line = self._reader(self._separator), 0
        try:
            for _ in reader:
                line = reader.line_num
        except csv.Error:
            pass
        return line + 1


_THOUSANDS = re.compile(r"[1-9]\d{0,2}([.,]\d{3})+")


def _filled(cells: Iterable[str]) -> int:
    return sum(1 for cell in cells if cell.strip())


def _meaning(word: str) -> tuple[int, Any]:
    """What two spellings of one label share. Numbers sort first, by value."""
    if re.fullmatch(r"[-+]?[0-9]{1,30}([.,][0-9]{0,30})?", word):
        return 0, Fraction(word.replace(",", "."))
    return 1, " ".join(word.casefold().split())


def _number(word: str) -> float:
    """The value of a cell, or NaN if it has none that a float can hold."""
    top, slash, bottom = word.replace(",", ".").removesuffix("%").partition("/")
    try:
        value = float(top) / (float(bottom) if slash else 1) / (100 if word.endswith("%") else 1)
    except (ValueError, ZeroDivisionError):
        return np.nan
    return np.nan if value == 0 and re.match(r"[^eE]*[1-9]", top) else value
