"""Cutting plain text into tokens, the way that a model's training corpus is cut."""

from __future__ import annotations

import re
import unicodedata
from collections.abc import Iterable
from functools import lru_cache

from mrf.io.corpora.graphemes import continues

_LONGEST = 200  # a longer run without spaces is no word, and stays whole
_APOSTROPHE = re.compile("['’]")
_INITIALS = re.compile(r"(?:[^\W\d]\.){2,}")
_STARTS_A_TOKEN = re.compile(r"[#@]\w|[-.]\d")


def marked_tokens(tokens: Iterable[str]) -> list[str]:
    """Those of a corpus's tokens that `Tokeniser` has to know of: "mr.", "n't", "l'"."""
    return sorted(
        {
            _key(token)
            for token in tokens
            if len(token) > 1
            and (_is_mark(token[0]) or _is_mark(token[-1]) or _APOSTROPHE.search(token))
        }
    )


class Tokeniser:
    """Cuts at spaces and takes punctuation off the ends of words, unless the result is known."""

    def __init__(self, known: Iterable[str]) -> None:
        self._known = frozenset(known)
        self._spaced = lru_cache(1 << 16)(lambda word: " ".join(self._split(word)))

    def spaced(self, line: str) -> str:
        """The line with one space between its tokens."""
        return " ".join(map(self._spaced, line.split()))

    def _split(self, word: str) -> list[str]:
        if word.isalnum() or len(word) > _LONGEST or _key(word) in self._known:
            return [word]
        cut = self._cut(word)
        while 0 < cut < len(word) and continues(word[cut]):
            cut += 1
        return self._split(word[:cut]) + self._split(word[cut:]) if 0 < cut < len(word) else [word]

    def _cut(self, word: str) -> int:
        if _is_mark(word[0]) and not _STARTS_A_TOKEN.match(word):
            return len(word) - len(word.lstrip(word[0]))
        if _is_mark(word[-1]) and not _INITIALS.fullmatch(word):
            return len(word.rstrip(word[-1]))
        for at in (match.start() for match in _APOSTROPHE.finditer(word)):
            if _key(word[: at + 1]) in self._known:  # l' homme
                return at + 1
            for cut in (at - 1, at):  # do n't, John 's
                if cut > 0 and _key(word[cut:]) in self._known:
                    return cut
        return 0


def _key(token: str) -> str:
    return token.lower().replace("’", "'")


def _is_mark(character: str) -> bool:
    return unicodedata.category(character).startswith(("P", "Sc"))
