"""The scores that `mrf eval` and `mrf train --dev` print."""

from __future__ import annotations

from typing import Any

from mrf.linear_chain.metrics import Counts, Report, span_report, token_report
from mrf.linear_chain.spans import mark_spans

_RATIOS = ("precision", "recall", "f1")


def reports(
    gold: list[list[Any]], found: list[list[str]], strict: bool = False, scheme: str | None = None
) -> tuple[Report, Report | None]:
    """The report by label and, if the labels mark spans, the one by span."""
    tokens = token_report(gold, found)
    has_spans = strict or scheme or mark_spans(tokens.by_type)
    return tokens, span_report(gold, found, strict=strict, scheme=scheme) if has_spans else None


def as_data(sentences: int, tokens: Report, spans: Report | None) -> dict[str, Any]:
    scores = {"sentences": sentences, "tokens": tokens.gold, "accuracy": tokens.recall}
    if spans is None:
        return scores | {"labels": {name: _row(c) for name, c in tokens.by_type.items()}}
    return scores | _row(spans) | {"types": {name: _row(c) for name, c in spans.by_type.items()}}


def score(gold: list[list[Any]], found: list[list[str]]) -> dict[str, Any]:
    return as_data(len(gold), *reports(gold, found))


def headline(scores: dict[str, Any]) -> list[tuple[str, str]]:
    """The overall ratios, in percent."""
    names = (name for name in ("accuracy", *_RATIOS) if name in scores)
    return [(name.replace("f1", "F1"), f"{100 * scores[name]:.2f}") for name in names]


def _row(counts: Counts) -> dict[str, Any]:
    return {name: getattr(counts, name) for name in (*_RATIOS, "gold", "predicted", "correct")}
