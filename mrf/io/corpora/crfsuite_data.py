"""CRFsuite's text format: a label and then `name` or `name:value` attributes, between tabs."""

from __future__ import annotations

import math
import re
from collections.abc import Sequence
from functools import cache
from typing import Any

import numpy as np

from mrf.engine.factors import Floats, Ints
from mrf.io.corpora.blocks import Block, Edit, Layout, appended, starts_of_runs
from mrf.io.corpora.pieces import BLANK_LINE, Piece

_ESCAPE = re.compile(r"\\([\\:])")
_VALUED = re.compile(
    r"((?:\\.|[^\\])*):([-+]?(?:\d+(?:\.\d*)?|\.\d+)(?:[eE][-+]?\d+)?)? *", re.ASCII
)


class CrfsuiteBlock(Block):
    """A predicted label is a new last column."""

    sentence_end = BLANK_LINE

    def __init__(self, piece: Piece, layout: Layout) -> None:
        super().__init__(piece, layout)
        self._items: list[list[str] | dict[str, float]] = []
        self._labels: list[str | None] = []
        self._attribute = cache(_attribute)
        lines, groups, weights, group = [], [], {}, 0
        for number, line in enumerate(self.text.decode().split("\n")):
            if line.startswith("@weight:"):
                declaration, _, line = line.partition("\t")
                weights[group] = self._weight(number, declaration)
            elif not line.strip(" \t"):
                group += 1
            if line.strip(" \t"):
                self._add_token(number, line)
                lines.append(number)
                groups.append(group)
        self._weights = [weights.get(group, 1.0) for group in dict.fromkeys(groups)]
        self._lines, self.starts = lines, starts_of_runs(np.array(groups, np.int64))

    def _weight(self, number: int, declaration: str) -> float:
        name, weight = _attribute(declaration)
        if name != "@weight" or not 0 <= weight < math.inf:
            raise self.piece.error(number, f"{declaration!r:.60} is not a weight of 0 or more")
        return weight

    def _add_token(self, number: int, line: str) -> None:
        label, _, rest = line.partition("\t")
        if " " in label.strip() and not rest:
            raise self.piece.error(number, "a label and its attributes have tabs between them")
        self._labels.append(_ESCAPE.sub(r"\1", label.strip(" ")) or None)
        names = list(filter(None, rest.rstrip(" ").split("\t")))
        if ":" not in rest and "\\" not in rest:
            self._items.append(names)
            return
        values: dict[str, float] = {}
        for name, value in map(self._attribute, names):
            values[name] = values.get(name, 0.0) + value
        if not math.isfinite(sum(values.values())):
            raise self.piece.error(number, "a value is too large")
        self._items.append(values)

    def sentences(self) -> list[Any]:
        return self.by_sentence(self._items)

    def labels(self) -> list[list[Any]]:
        return self.by_sentence(self._labels)

    def tokens(self) -> list[list[str]]:
        """Each token's first attribute."""
        return self.by_sentence([next(iter(item), "") for item in self._items])

    def weights(self) -> list[float]:
        return self._weights

    def edits(self, states: Ints, labels: Sequence[str], confidences: Floats | None) -> list[Edit]:
        ends = np.flatnonzero(np.frombuffer(self.text, np.uint8) == ord("\n"))[self._lines]
        return appended(ends, "\t", states, labels, confidences)


def _attribute(field: str) -> tuple[str, float]:
    """A colon before anything but a number is part of the name, where CRFsuite reads a 0."""
    match = _VALUED.fullmatch(field)
    name, value = match.groups() if match else (field, None)
    return _ESCAPE.sub(r"\1", name), float(value or 1)
