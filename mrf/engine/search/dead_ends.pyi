from mrf.engine.adjacency import Adjacency
from mrf.engine.factors import Factors, Flags, Ints

def eliminate(factors: Factors, adjacency: Adjacency, fixed: Ints, alive: Flags) -> int: ...
