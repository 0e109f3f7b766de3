from typing import final

from mrf.engine.adjacency import Adjacency
from mrf.engine.factors import Factors, Flags, Floats, Ints

@final
class Conditionals:
    def __init__(
        self, adjacency: Adjacency, factors: Factors, unary: Floats, free: Ints
    ) -> None: ...
    def sweep(
        self, states: Ints, uniforms: Floats, drawn: Ints, counts: Ints, offered: Flags | None
    ) -> None: ...
