from mrf.engine.exact.elimination import Elimination
from mrf.engine.factors import Floats, Ints

def complete(
    run: Elimination,
    states: Ints,
    decided: int = 0,
    losses: Floats | None = None,
) -> None: ...
def decision_steps(run: Elimination) -> Ints: ...
def draw(run: Elimination, samples: Ints, uniforms: Floats) -> None: ...
