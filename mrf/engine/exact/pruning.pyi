from mrf.engine.factors import Factors, Flags, Floats, Longs

def restrict_tables(
    factors: Factors, state_starts: Longs, alive: Flags, chosen: Longs, size: int
) -> Floats: ...
