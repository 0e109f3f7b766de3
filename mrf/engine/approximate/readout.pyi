from mrf.engine.approximate.propagation import Propagation
from mrf.engine.factors import Floats, Ints, Longs
from mrf.engine.spans import Span

def variable_terms(p: Propagation, span: Span, multiplicities: Floats | None) -> float: ...
def factor_terms(
    p: Propagation, span: Span, multiplicities: Floats | None, unsettled: bool
) -> tuple[float, float]: ...
def factor_beliefs(
    p: Propagation,
    span: Span,
    multiplicities: Floats | None,
    out: Floats | None,
    places: Longs | None,
) -> float: ...
def decode(p: Propagation, order: Ints, states: Ints) -> None: ...
