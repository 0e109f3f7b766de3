from typing import final

from mrf.engine.adjacency import Adjacency
from mrf.engine.factors import Factors
from mrf.engine.spans import Span

@final
class Wiring:
    adjacency: Adjacency
    message_size: int
    seconds: float
    factor_spans: list[Span]
    variable_spans: list[Span]
    def __init__(self, factors: Factors) -> None: ...
