"""PyTorch on the engine: a CRF layer, and a differentiable log Z of any tractable factor graph."""

try:
    import torch  # noqa: F401
except ModuleNotFoundError as error:
    raise ModuleNotFoundError(
        'mrf.torch needs PyTorch. In the source folder of mrf, run: pip install ".[torch]"',
        name=error.name,
    ) from error

from mrf.torch.graphs import log_partition
from mrf.torch.layer import CRF

__all__ = ["CRF", "log_partition"]
