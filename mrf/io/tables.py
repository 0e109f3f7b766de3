"""CSV tables as people and spreadsheets save them: a header of names above rows of labels."""

from __future__ import annotations

import re
import unicodedata
from fractions import Fraction
from typing import Any

import numpy as np

from mrf.engine.factors import Floats, Ints, Longs
from mrf.errors import FormatError
from mrf.files import StrPath, read_bytes
from mrf.io.cells import split
from mrf.model.variables import brief

MISSING = -1
_SPREADSHEET_ERRORS = ("#n/a", "#div/0!", "#value!", "#ref!", "#name?", "#num!", "#null!")
MISSING_MARKS = frozenset({"", "?", "na", "n/a", "nan", "null", *_SPREADSHEET_ERRORS})
SEPARATORS = "\t;|, "  # a tie goes to the one that is least likely to stand inside a cell
_SNIFFED_ROWS, _SNIFFED_LETTERS = 200, 2**16
_TOTALS = ("total", "totals", "grand total", "sum")
_UNNAMED = "has no name; name it or, if it numbers the rows, remove it"
_THOUSANDS = re.compile(r"[1-9]\d{0,2}([.,]\d{3})+")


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
        self.path, text = path, read_text(path)
        separator = max(SEPARATORS, key=lambda s: _regularity(text[:_SNIFFED_LETTERS], s))
        self._words, codes, rows = split(text, separator)
        if not len(rows):
            raise self.error(None, "the file is empty")
        rows = rows[_find_header(codes, rows) :]
        if len(rows) == 1:
            raise self.error(None, "the table has no rows below its header")
        self._lines = rows[1:, 3].copy()
        self._columns: dict[str, Ints] = {}
        for position, column in enumerate(self._rectangle(codes, rows), 1):
            name = self._words[column[0]]
            if name and name not in self._columns:
                self._columns[name] = column[1:]
            elif column.any():
                fault = f"repeats the name {name!r}" if name else _UNNAMED
                raise FormatError.at(path, rows[0, 3], f"column {position} of the header {fault}")
        self.names = list(self._columns)
        self._refuse_other_rows()

    def __len__(self) -> int:
        return len(self._lines)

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
        are missing values, and likely slips (Yes beside yes, 1.0 beside 1) are an error.
        """
        codes, marks = self._columns[name], {""} if exact_labels else MISSING_MARKS
        used = [c for c in _distinct(codes) if self._words[c].casefold() not in marks]
        used.sort(key=lambda code: _meaning(self._words[code]))
        words = [self._words[code] for code in used]
        for code, word in zip(used, words, strict=True):
            if "\n" in word or "\r" in word:
                raise self._cell_error(name, code, "spans lines; is a quotation mark left open?")
        if not exact_labels:
            self._refuse_slips(name, used)
        indices = np.full(len(self._words), MISSING, np.int32)
        indices[used] = np.arange(len(used))
        states = indices.take(codes)
        if not allow_missing and states.min() == MISSING:
            code = codes[states.argmin()]
            advice = "; if it is a state, ask for exact labels" if code else ""
            raise self._cell_error(name, code, f"is a missing value{advice}")
        are_integers = all(re.fullmatch(r"0|-?[1-9][0-9]{0,17}", word) for word in words)
        return [int(word) for word in words] if are_integers else words, states

    def numbers(self, name: str, *, whole: bool = False) -> Floats:
        """A column of non-negative numbers, such as 0.125, 0,125, 12.5% or 1/8."""
        codes = self._columns[name]
        used = _distinct(codes)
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
        return np.asarray(values[codes])

    def line(self, row: int) -> int:
        """The line of the file on which a row starts."""
        return int(self._lines[row])

    def error(self, row: int | None, cause: str) -> FormatError:
        """The error for a row, or for the table as a whole."""
        return FormatError.at(self.path, None if row is None else self.line(row), cause)

    def _cell_error(self, name: str, code: int, cause: str) -> FormatError:
        cell = repr(self._words[code][:40]) if code else "the empty cell"
        row = int((self._columns[name] == code).argmax())
        return self.error(row, f"{cell} in column {name!r} {cause}")

    def _refuse_slips(self, name: str, labels: list[int]) -> None:
        """Two spellings of one label, or one cell of text among numbers that repeat."""
        meanings = [_meaning(self._words[code]) for code in labels]
        advice = "correct it, or ask for exact labels"
        for index in range(1, len(labels)):
            if meanings[index] == meanings[index - 1]:
                other = self._words[labels[index - 1]]
                raise self._cell_error(name, labels[index], f"is also spelled {other!r}; {advice}")
        has_one_text = len(labels) > 2 and sum(is_text for is_text, _ in meanings) == 1
        if (
            has_one_text
            and len(self) > len(labels)
            and (self._columns[name] == labels[-1]).sum() == 1
        ):
            raise self._cell_error(name, labels[-1], f"is its only text among numbers; {advice}")

    def _rectangle(self, codes: Ints, rows: Longs) -> Ints:
        """(columns, rows) codes. Rows may differ in length only by empty cells."""
        starts, widths, extents, lines = rows.T
        width = widths[0]
        if (widths == width).all():
            return np.ascontiguousarray(codes[starts[0] :].reshape(-1, width).T)
        if (misfits := (extents > width) | (widths < extents[0])).any():
            row = misfits.argmax()
            cells = [self._words[code] for code in codes[starts[row] :][: widths[row]]]
            cause = f"the header has {width} cells, and this row has {len(cells)}: {brief(cells)}"
            raise FormatError.at(self.path, lines[row], cause)
        columns = range(extents.max())
        return np.array([codes.take(starts + c, mode="clip") * (c < widths) for c in columns])

    def _refuse_other_rows(self) -> None:
        """A row of totals or a second header would pass for one more observation."""
        for cells in self._columns.values():
            if self._words[cells[-1]].casefold() in _TOTALS and cells[-1] not in cells[:-1]:
                raise self.error(len(self) - 1, "this is a row of totals; remove it")
        echoes = (cells == self._words.index(name) for name, cells in self._columns.items())
        first = next(echoes)
        if first.any() and all(np.array_equal(echo, first) for echo in echoes):
            raise self.error(int(first.argmax()), "the header is repeated")


def _regularity(text: str, separator: str) -> tuple[bool, bool, int]:
    """Greatest for the separator that cuts most rows into the same number of cells."""
    width, rows = _mode(split(text, separator)[2][:_SNIFFED_ROWS, 1])
    return width > 1, separator != " ", rows


def _find_header(codes: Ints, rows: Longs) -> int:
    """The first row that is as full as most rows are, but for one forgotten name."""
    starts, widths = rows[:_SNIFFED_ROWS, :2].T
    filled = np.add.reduceat(codes[: starts[-1] + widths[-1]] > 0, starts)
    usual, _ = _mode(filled)
    return int(((widths >= usual) & (filled >= max(usual - 1, min(usual, 2)))).argmax())


def _mode(values: Longs) -> tuple[int, int]:
    """The commonest value, or the largest of several, and how often it occurs."""
    counts = np.bincount(values, minlength=1)
    return int(np.flatnonzero(counts == counts.max())[-1]), int(counts.max())


def _distinct(codes: Ints) -> list[int]:
    return np.flatnonzero(np.bincount(codes)).tolist()


def _meaning(word: str) -> tuple[bool, Any]:
    """Whether a label is text, and what all its spellings share. Numbers sort first, by value."""
    word = unicodedata.normalize("NFKC", word)
    if re.fullmatch(r"[-+]?[0-9]{1,30}([.,][0-9]{0,30})?", word):
        return False, Fraction(word.replace(",", "."))
    return True, " ".join(word.casefold().split()).removesuffix(".")


def _number(word: str) -> float:
    """The value of a cell, or NaN if it has none that a float can hold."""
    top, slash, bottom = word.replace(",", ".").removesuffix("%").partition("/")
    try:
        value = float(top) / (float(bottom) if slash else 1) / (100 if word.endswith("%") else 1)
    except (ValueError, ZeroDivisionError):
        return np.nan
    return np.nan if value == 0 and re.match(r"[^eE]*[1-9]", top) else value
