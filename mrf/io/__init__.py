"""Reading and writing models, evidence and corpora. Any file may end in .gz, .bz2 or .xz."""

from importlib import import_module
from typing import TYPE_CHECKING

from mrf.io.evidence import read_evidence, read_query
from mrf.io.models import read_model, write_model

if TYPE_CHECKING:
    from mrf.io.corpora.reader import read_corpus
    from mrf.io.crf import read_crf, write_crf

__all__ = [
    "read_corpus",
    "read_crf",
    "read_evidence",
    "read_model",
    "read_query",
    "write_crf",
    "write_model",
]

# These load when first used, so that reading a factor graph does not import the CRF.
_MODULE_OF = {"read_corpus": "corpora.reader", "read_crf": "crf", "write_crf": "crf"}


def __dir__() -> list[str]:
    return sorted({*globals(), *_MODULE_OF})


if not TYPE_CHECKING:

    def __getattr__(name):
        if name not in _MODULE_OF:
            raise AttributeError(f"module 'mrf.io' has no attribute {name!r}")
        return getattr(import_module(f"mrf.io.{_MODULE_OF[name]}"), name)
