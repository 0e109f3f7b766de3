from typing import final

from mrf.engine.exact.bucket_tree import BucketTree
from mrf.engine.exact.weights import Weights
from mrf.engine.factors import Factors, Flags, Floats, Ints, Longs
from mrf.engine.workers import Workers

@final
class Elimination:
    def __init__(
        self,
        tree: BucketTree,
        factors: Factors,
        weights: Weights | None,
        state_starts: Longs,
        fixed: Ints,
        maximised: Flags | None,
        keep: bool,
    ) -> None: ...
    def collect(self, workers: Workers, multiplicities: Floats | None = None) -> float: ...
    def distribute(
        self,
        workers: Workers,
        factor_marginals: Floats | None = None,
        factor_places: Longs | None = None,
    ) -> Floats: ...
