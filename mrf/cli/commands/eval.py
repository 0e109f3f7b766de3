"""`mrf eval`: score a tagger on a labelled corpus."""

from __future__ import annotations

from typing import Any

import click

from mrf.cli.corpus_options import corpus_options, load_tagger
from mrf.cli.output import print_json, print_table


@click.command("eval")
@click.argument("model")
@click.argument("corpus")
@click.option("--strict", is_flag=True, help="Count only well-formed spans, unlike conlleval.")
@click.option("--scheme", metavar="IOB1|IOB2|IOBES|BILOU|BMES", help="Implies --strict.")
@click.option("--format", "style", type=click.Choice(["table", "json"]), default="table")
@corpus_options
def command(
    model: str,
    corpus: str,
    strict: bool,
    scheme: str | None,
    style: str,
    jobs: int | None,
    **reading: Any,
) -> None:
    """Score MODEL on the labelled CORPUS, which is - for standard input.

    It prints the accuracy, and the precision, recall and F1 of each type of span or, if the labels
    mark no spans, of each label.
    """
    from mrf.cli.scores import as_data, headline, reports
    from mrf.io.corpora.conventions import Conventions, check_scorable
    from mrf.io.corpora.reader import labelled_blocks

    crf = load_tagger(model)
    tagger, conventions = crf.fitted_model(), Conventions.of(crf)
    sample, pieces, layout = conventions.open(corpus, labelled=True, **reading)
    gold: list[list[Any]] = []
    found: list[list[str]] = []
    for block in labelled_blocks(sample, pieces, layout):
        states = tagger.decode(block.encoded(tagger), jobs)
        gold += block.labels()
        found += block.by_sentence([conventions.labels[state] for state in states.tolist()])
    check_scorable(corpus, gold, conventions.labels)
    tokens, spans = reports(gold, found, strict, scheme)
    scores = as_data(len(gold), tokens, spans)
    if style == "json":
        print_json(scores)
        return
    sizes = [(name, f"{scores[name]:,}") for name in ("sentences", "tokens")]
    print_table([*sizes, *headline(scores)])
    click.echo(f"\n{spans or tokens}")
