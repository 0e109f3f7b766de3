"""Reading and writing models, evidence and corpora. Any file may end in .gz, .bz2 or .xz."""

from typing import TYPE_CHECKING

from mrf.lazy import lazy_names

if TYPE_CHECKING:
    from mrf.io.corpora.reader import read_corpus as read_corpus
    from mrf.io.crf import read_crf as read_crf
    from mrf.io.crf import write_crf as write_crf
    from mrf.io.edge_lists import read_graph as read_graph
    from mrf.io.evidence import read_evidence as read_evidence
    from mrf.io.evidence import read_query as read_query
    from mrf.io.models import read_model as read_model
    from mrf.io.models import write_model as write_model
else:
    __getattr__, __dir__, __all__ = lazy_names(
        __name__,
        {
            "corpora.reader": ["read_corpus"],
            "crf": ["read_crf", "write_crf"],
            "edge_lists": ["read_graph"],
            "evidence": ["read_evidence", "read_query"],
            "models": ["read_model", "write_model"],
        },
    )
