from collections.abc import Sequence

import numpy as np
from numpy.typing import NDArray

from mrf.engine.factors import Factors, Floats, Group, Ints, Longs

def join(
    parts: Sequence[Factors | Group],
) -> tuple[Longs, Ints, Ints, Longs, NDArray[np.uint8], Floats]: ...
