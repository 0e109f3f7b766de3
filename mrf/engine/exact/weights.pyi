from typing import final

from mrf.engine.factors import Factors

@final
class Weights:
    def __init__(self, factors: Factors) -> None: ...
