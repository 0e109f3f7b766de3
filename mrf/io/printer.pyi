from numpy.typing import ArrayLike

from mrf.engine.factors import Longs

def lists(numbers: ArrayLike, starts: Longs, heading: str = "") -> list[bytes]: ...
