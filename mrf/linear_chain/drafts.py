"""The steps before training: encode the data, then choose the features and the first weights."""

from __future__ import annotations

from collections.abc import Iterable
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import ArrayLike

from mrf.engine.corpus import UNKNOWN, Corpus, Targets
from mrf.engine.string_table import StringTable
from mrf.errors import ModelError
from mrf.linear_chain.constraints import Constraints, check_targets, constraint_scores
from mrf.linear_chain.encoding import drop_rare, new_encoder
from mrf.linear_chain.features import carry_over, choose_features, count_features
from mrf.linear_chain.labels import encode_labelled
from mrf.linear_chain.options import FEATURE_DEFAULTS, Options
from mrf.linear_chain.tagger import Tagger
from mrf.linear_chain.template import Template


class TrainingData(NamedTuple):
    """Encoded sequences, and the names of their numbers."""

    corpus: Corpus
    targets: Targets
    labels: list[Any]
    attributes: StringTable
    pair_attributes: StringTable
    columns: int

    def without_rare(self, min_count: int, old: Tagger | None) -> TrainingData:
        """Without the attributes seen fewer than `min_count` times, unless `old` has them."""
        if min_count <= 1:
            return self
        known = (0, 0) if old is None else (len(old.attributes), len(old.pair_attributes))
        starts, states, pairs = self.corpus
        states, names = drop_rare(states, self.attributes, min_count, known[0])
        pair_names = self.pair_attributes
        if pairs is not None:
            pairs, pair_names = drop_rare(pairs, pair_names, min_count, known[1])
        corpus = Corpus(starts, states, pairs)
        return self._replace(corpus=corpus, attributes=names, pair_attributes=pair_names)


def encode_training(
    X: Iterable[Any],
    y: Iterable[Any],
    sample_weight: ArrayLike | None,
    template: Template | None,
    old: Tagger | None,
) -> TrainingData:
    """Labels and attributes are numbered as they come, after those of an `old` model."""
    labels, tables = [], [StringTable(), StringTable()]
    if old is not None:
        labels = list(old.labels)
        tables = [t.select(np.arange(len(t))) for t in (old.attributes, old.pair_attributes)]
    encoder = new_encoder(template, tables[0], tables[1], grows=True)
    corpus, targets = encode_labelled(encoder, X, y, labels, sample_weight=sample_weight)
    return TrainingData(corpus, targets, labels, tables[0], tables[1], encoder.columns)


def draft_model(
    data: TrainingData,
    options: Options,
    constraints: Constraints,
    template: Template | None,
    old: Tagger | None,
) -> Tagger:
    """The model that training starts from: the weights of `old`, and 0 for each new feature."""
    corpus, targets, labels, attributes, pairs, columns = data
    if not np.repeat(targets.weights, np.diff(corpus.starts))[targets.codes != UNKNOWN].any():
        raise ModelError("there is nothing to train on: no token has a label and a weight")
    scores = constraint_scores(constraints, labels)
    check_targets(scores, corpus, targets)
    counts = count_features(corpus, targets, len(attributes))
    choice = (options[name] for name in FEATURE_DEFAULTS)
    features = choose_features(counts, len(attributes), len(pairs), scores, *choice)
    if template is not None and not template.has_transitions:
        features = features._replace(transitions=features.transitions[:0])
    weights = np.zeros(features.size)
    if old is not None:
        features, weights = carry_over(old.features, old.weights, features)
    return Tagger(labels, attributes, features, weights, pairs, columns, template)
