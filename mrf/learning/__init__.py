"""Learning from data: potentials, structure, and conditional random fields on any graph."""

from importlib import import_module
from typing import TYPE_CHECKING

if TYPE_CHECKING:
    from mrf.learning.estimation import Estimate, estimate, fit
    from mrf.learning.graph_crf import GraphCRF
    from mrf.learning.structure import chow_liu, sparse_graph

__all__ = ["Estimate", "GraphCRF", "chow_liu", "estimate", "fit", "sparse_graph"]

# These load SciPy, which those who only need the optimiser should not wait for.
_MODULE_OF = {
    "Estimate": "estimation",
    "GraphCRF": "graph_crf",
    "chow_liu": "structure",
    "estimate": "estimation",
    "fit": "estimation",
    "sparse_graph": "structure",
}


def __dir__() -> list[str]:
    return sorted({*globals(), *__all__})


if not TYPE_CHECKING:

    def __getattr__(name):
        if name not in _MODULE_OF:
            raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
        return getattr(import_module(f"{__name__}.{_MODULE_OF[name]}"), name)
