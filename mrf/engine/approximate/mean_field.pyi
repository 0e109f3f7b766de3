from typing import final

from mrf.engine.adjacency import Adjacency
from mrf.engine.factors import Factors, Floats
from mrf.engine.spans import Span

@final
class Product:
    def __init__(
        self, adjacency: Adjacency, factors: Factors, unary: Floats, marginals: Floats
    ) -> None: ...
    def update(self, span: Span) -> float: ...
    def expected_log(self, span: Span) -> float: ...
