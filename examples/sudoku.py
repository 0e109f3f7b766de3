"""A constraint puzzle: a Sudoku is a model whose only assignment of positive weight solves it."""

from itertools import combinations, product

import numpy as np

import mrf

# By Arto Inkala, 2012, and made to be hard.
PUZZLE = """
8 . . . . . . . .
. . 3 6 . . . . .
. 7 . . 9 . 2 . .
. 5 . . . 7 . . .
. . . . 4 5 7 . .
. . . 1 . . . 3 .
. . 1 . . . . 6 8
. . 8 5 . . . 1 .
. 9 . . . . 4 . .
"""


def clash(first, second):
    """Whether two cells share a row, a column or a box."""
    same_box = all(a // 3 == b // 3 for a, b in zip(first, second, strict=True))
    return same_box or first[0] == second[0] or first[1] == second[1]


cells = list(product(range(9), repeat=2))
model = mrf.FactorGraph(dict.fromkeys(cells, range(1, 10)))
# A weight of zero forbids. All 810 pairs share one table.
model.add_factors([pair for pair in combinations(cells, 2) if clash(*pair)], 1 - np.eye(9))

clues = {
    cell: int(digit) for cell, digit in zip(cells, PUZZLE.split(), strict=True) if digit != "."
}
solved = mrf.most_probable(model, clues).assignment
for row in range(9):
    print(*(solved[row, column] for column in range(9)))
