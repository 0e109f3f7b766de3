"""Linear chains in batches, and the kernels that train a CRF on them."""

from mrf.engine import prefer_build

prefer_build(__path__)
