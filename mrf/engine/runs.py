"""Lists that lie end to end in one array, as runs of given sizes."""

from __future__ import annotations

from typing import Any

import numpy as np
from numpy.typing import NDArray

from mrf.engine.factors import Longs, starts_of


def owners_of(sizes: NDArray[Any]) -> Longs:
    """The run that each item is in."""
    return np.arange(len(sizes)).repeat(sizes)


def items_of(sizes: NDArray[Any]) -> tuple[Longs, Longs]:
    """The run that each item is in, and its place there."""
    owners = owners_of(sizes)
    return owners, np.arange(len(owners)) - starts_of(sizes)[owners]


def ranges(firsts: NDArray[Any], sizes: NDArray[Any]) -> Longs:
    """The integers from each of `firsts` on, `sizes` of them, end to end."""
    starts = starts_of(sizes)
    return np.asarray(np.arange(starts[-1]) + np.repeat(firsts - starts[:-1], sizes))
