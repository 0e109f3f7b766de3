"""Reading and writing models, evidence and corpora. Any file may end in .gz, .bz2 or .xz."""

from mrf.io.evidence import read_evidence, read_query
from mrf.io.models import read_model, write_model

__all__ = [
    "read_evidence",
    "read_model",
    "read_query",
    "write_model",
]
