"""The spans that labels such as B-PER, I-PER and O mark out.

A label is a prefix, then a hyphen or underscore and a type; or a prefix alone, as in word
segmentation. B begins a span, I or M is inside it, E or L ends it, S or U is a span of one token,
and O is outside. Any other label is a type of its own, and a run of it is one span.
"""

from __future__ import annotations

import re
from collections import Counter
from collections.abc import Hashable, Iterable, Sequence
from functools import lru_cache
from typing import NamedTuple

from mrf.errors import ModelError

# Each scheme's prefixes, and the well-formed spans. "+" stands for a span of the same type before.
SCHEMES = {
    "IOB1": ("BI", re.compile(r"I+|\+BI*")),
    "IOB2": ("BI", re.compile(r"\+?BI*")),
    "IOBES": ("BIES", re.compile(r"\+?(S|BI*E)")),
    "BILOU": ("BILU", re.compile(r"\+?(U|BI*L)")),
    "BMES": ("BMES", re.compile(r"\+?(S|BM*E)")),
}
_ALIASES = {"BIO": "IOB2", "BIOES": "IOBES", "BIOUL": "BILOU"}
_LABEL = re.compile(r"([BIMELSU])(?:[-_](.*))?|(O)", re.IGNORECASE | re.DOTALL | re.ASCII)
_NO_PREFIX = "*"
OPENING, CLOSING = "BSU", "ELSU"


class Span(NamedTuple):
    """The tokens from `start` up to, but without, `stop`."""

    start: int
    stop: int
    type: str


@lru_cache(maxsize=4096, typed=True)
def split_label(label: Hashable) -> tuple[str, str]:
    """A label's prefix in upper case, or "*" if it has none, and its type."""
    match = _LABEL.fullmatch("O" if label is None else str(label))
    if match is None:
        return _NO_PREFIX, str(label)
    return (match[1] or match[3]).upper(), match[2] or ""


def mark_spans(labels: Iterable[Hashable]) -> bool:
    """Whether these are the labels of a scheme, and not parts of speech, say."""
    prefixes = {split_label(label)[0] for label in labels}
    return _NO_PREFIX not in prefixes and bool(prefixes - {"O"})


def find_spans(labels: Sequence[Hashable], scheme: str | None = None) -> list[Span]:
    """The spans of one sequence of labels.

    Parameters
    ----------
    scheme : {"IOB1", "IOB2", "IOBES", "BILOU", "BMES"}, optional
        Keep only the spans that are well formed in this scheme. Without one, the rules are
        conlleval's: a stray I- opens a span. Unlike conlleval, they know every scheme's prefixes.

    Examples
    --------
    >>> find_spans(["B-PER", "I-PER", "O", "I-LOC"])
    [Span(start=0, stop=2, type='PER'), Span(start=3, stop=4, type='LOC')]
    >>> find_spans(["B-PER", "I-PER", "O", "I-LOC"], "IOB2")
    [Span(start=0, stop=2, type='PER')]
    """
    parts = list(map(split_label, labels))
    spans = []
    start, open_type = 0, None
    for position, (prefix, kind) in enumerate([*parts, ("O", "")]):
        if open_type is not None and (kind != open_type or prefix == "O" or prefix in OPENING):
            spans.append(Span(start, position, open_type))
            open_type = None
        if open_type is None and prefix != "O":
            start, open_type = position, kind
        if prefix in CLOSING:
            spans.append(Span(start, position + 1, kind))
            open_type = None
    if scheme is None:
        return spans
    allowed, pattern = SCHEMES[scheme_named(scheme)]
    prefixes = "".join(prefix for prefix, _ in parts)
    if foreign := set(prefixes).difference(allowed, "O"):
        label = list(labels)[prefixes.index(min(foreign))]
        raise ModelError(f"{label!r} is not a label of {scheme}, which has O and {allowed}")
    ends = {(span.stop, span.type) for span in spans}
    return [
        span
        for span in spans
        if pattern.fullmatch(
            "+" * ((span.start, span.type) in ends) + prefixes[span.start : span.stop]
        )
    ]


def scheme_named(name: str) -> str:
    scheme = _ALIASES.get(str(name).upper(), str(name).upper())
    if scheme not in SCHEMES:
        raise ModelError(f"the schemes are {', '.join(SCHEMES)}, not {name!r}")
    return scheme


def guess_scheme(y: Sequence[Sequence[Hashable]]) -> str:
    """The scheme in which the true labels `y` are written."""
    prefixes = {split_label(label)[0] for labels in y for label in set(labels)}
    for telling, scheme in (("M", "BMES"), ("LU", "BILOU"), ("ES", "IOBES")):
        if prefixes.intersection(telling):
            return scheme
    firsts = Counter(
        split_label(labels[span.start])[0] for labels in y for span in find_spans(labels)
    )
    return "IOB1" if firsts["I"] > firsts["B"] else "IOB2"
