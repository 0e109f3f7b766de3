from typing import final

from mrf.engine.approximate.wiring import Wiring
from mrf.engine.exact.weights import Weights
from mrf.engine.factors import Factors, Floats, Ints, Longs
from mrf.engine.spans import Span

@final
class Propagation:
    floor: float
    def __init__(
        self,
        wiring: Wiring,
        factors: Factors,
        weights: Weights | None,
        unary: Floats,
        shares: Floats | None,
        messages: Floats,
        beliefs: Floats,
    ) -> None: ...
    def gather(self, span: Span, normalise: bool = False) -> float: ...
    def send(self, span: Span, damping: float) -> float: ...
    def sweep(self, order: Ints, damping: float) -> float: ...
    def factor_terms(self, span: Span, unsettled: bool) -> tuple[float, float]: ...
    def factor_beliefs(self, span: Span, out: Floats | None, places: Longs | None) -> float: ...
    def decode(self, order: Ints, states: Ints) -> None: ...
