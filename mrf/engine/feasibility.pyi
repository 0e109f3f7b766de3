from typing import final

from mrf.engine.adjacency import Adjacency
from mrf.engine.factors import Factors, Flags, Floats, Ints, Longs

def constraints(factors: Factors) -> Flags: ...

@final
class Backtracking:
    effort: int
    exhausted: bool
    def __init__(
        self,
        adjacency: Adjacency,
        factors: Factors,
        hard: Flags,
        preferences: Floats,
        conflicts: Longs,
    ) -> None: ...
    def run(self, order: Ints, most_conflicts: int, states: Ints) -> bool: ...
