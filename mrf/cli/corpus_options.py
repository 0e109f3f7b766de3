"""The options that the commands on corpora share."""

from __future__ import annotations

import os
from collections.abc import Iterable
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


def check_output(output: str, inputs: Iterable[str | None]) -> None:
    """Refuse, before the work is done, a file that cannot be written or is one of the inputs."""
    if os.path.isfile(output):
        for path in inputs:
            if path and os.path.exists(path) and os.path.samefile(path, output):
                raise mrf.FormatError.at(output, None, "is an input, and would be overwritten")
    elif os.path.isdir(output):
        raise mrf.FormatError.at(output, None, "is a folder")
    elif os.path.exists(output):  # a pipe or a device
        return
    if not os.access(os.path.dirname(os.path.realpath(output)), os.W_OK | os.X_OK):
        raise mrf.FormatError.at(output, None, "its folder is missing, or cannot be written to")
