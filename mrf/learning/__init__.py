"""Learning from data: potentials, structure, and conditional random fields on any graph.

Its modules write `scipy.sparse` in full, which SciPy then loads on first use: that takes longer
than most small fits, and a tree needs none of it.
"""

from typing import TYPE_CHECKING

from mrf.lazy import lazy_names

if TYPE_CHECKING:
    from mrf.learning.estimation import Estimate as Estimate
    from mrf.learning.estimation import estimate as estimate
    from mrf.learning.estimation import fit as fit
    from mrf.learning.graph_crf import GraphCRF as GraphCRF
    from mrf.learning.structure import chow_liu as chow_liu
    from mrf.learning.structure import sparse_graph as sparse_graph
else:
    __getattr__, __dir__, __all__ = lazy_names(
        __name__,
        {
            "estimation": ["Estimate", "estimate", "fit"],
            "graph_crf": ["GraphCRF"],
            "structure": ["chow_liu", "sparse_graph"],
        },
    )
