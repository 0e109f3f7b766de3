"""PyTorch on the engine: a CRF layer, and a differentiable log Z of any tractable factor graph."""

from importlib.util import find_spec

if find_spec("torch") is None:
    raise ModuleNotFoundError(
        'mrf.torch needs PyTorch. In the source folder of mrf, run: pip install ".[torch]"',
        name="torch",
    )

from mrf.torch.graphs import log_partition
from mrf.torch.layer import CRF

__all__ = ["CRF", "log_partition"]
