from typing_extensions import disjoint_base

from mrf.engine.corpus import Attributes, Corpus, Features, Targets
from mrf.engine.factors import Floats, Ints, Longs

@disjoint_base
class Scorer:
    def __init__(
        self, features: Features, corpus: Corpus, targets: Targets | None = None
    ) -> None: ...
    def predict(
        self, weights: Floats, first: int, last: int, states: Ints | None, marginals: Floats | None
    ) -> int: ...
    def score(self, weights: Floats, last: int, emissions: Floats, transitions: Floats) -> None: ...

def tally(attributes: Attributes, tokens: Longs, weights: Floats, sizes: Floats) -> None: ...
def compact(starts: Longs, ids: Ints, values: Floats | None) -> int: ...
