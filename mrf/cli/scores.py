"""The scores that `mrf eval` and `mrf train --dev` print."""

from __future__ import annotations

from typing import Any

from mrf.linear_chain.metrics import Counts, span_report, token_report
from mrf.linear_chain.spans import mark_spans

RATIOS = ("precision", "recall", "f1")
COUNTS = ("gold", "predicted", "correct")


def score(
    gold: list[list[Any]], found: list[list[str]], strict: bool = False, scheme: str | None = None
) -> dict[str, Any]:
    """Scores by span if the labels mark spans, and otherwise by label."""
    tokens = token_report(gold, found)
    scores = {"sentences": len(gold), "tokens": tokens.gold, "accuracy": tokens.recall}
    if not (strict or scheme or mark_spans(tokens.by_type)):
        return scores | {"labels": {name: _row(c) for name, c in tokens.by_type.items()}}
    spans = span_report(gold, found, strict=strict, scheme=scheme)
    return scores | _row(spans) | {"types": {name: _row(c) for name, c in spans.by_type.items()}}


def headline(scores: dict[str, Any]) -> list[tuple[str, str]]:
    """The overall ratios, in percent."""
    names = (name for name in ("accuracy", *RATIOS) if name in scores)
    return [(name.replace("f1", "F1"), f"{100 * scores[name]:.2f}") for name in names]


def _row(counts: Counts) -> dict[str, Any]:
    return {name: getattr(counts, name) for name in RATIOS + COUNTS}
