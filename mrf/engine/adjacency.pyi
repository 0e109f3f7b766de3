from typing import final

from mrf.engine.factors import Factors, Floats, Ints

@final
class Adjacency:
    most_states: int
    def __init__(self, factors: Factors) -> None: ...
    def unary_logs(self, factors: Factors, fixed: Ints) -> tuple[float, Floats]: ...
