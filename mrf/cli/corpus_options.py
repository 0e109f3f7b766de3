"""The options that the commands on corpora share."""

from __future__ import annotations

from typing import TYPE_CHECKING

import click

import mrf
from mrf.cli.options import Function

if TYPE_CHECKING:
    from mrf.linear_chain.crf import CRF

_FORMATS = ["conll", "conllu", "crfsuite", "slash", "segmented", "words", "text"]


def corpus_options(function: Function) -> Function:
    """How to read a corpus, under the names of `read_corpus`."""
    options = [
        click.option(
            "--input-format",
            "format",
            type=click.Choice(_FORMATS, case_sensitive=False),
            help="By default it is told from the first lines.",
        ),
        click.option(
            "-l",
            "--label-column",
            metavar="COLUMN",
            help="A number from 0, or a CoNLL-U name such as upos or upos+feats.",
        ),
        click.option("--columns", metavar="A,B", help="The columns that a template sees."),
        click.option("--encoding", default="utf-8", show_default=True, help="Of all text files."),
        click.option("-j", "--jobs", type=int, help="Threads; by default one for each core."),
    ]
    for option in reversed(options):
        function = option(function)
    return function


def load_tagger(path: str) -> CRF:
    crf = mrf.io.read_crf(path)
    if not isinstance(crf, mrf.linear_chain.CRF):
        raise mrf.FormatError.at(path, None, "holds a CRF on graphs, which does not tag text")
    return crf
