from mrf.engine.adjacency import Adjacency
from mrf.engine.factors import Factors, Floats, Ints

def satisfy(
    factors: Factors,
    adjacency: Adjacency,
    costs: Floats,
    conflicts: Floats,
    states: Ints,
    steps: int,
) -> bool | None: ...
