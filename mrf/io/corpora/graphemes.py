"""Which characters only continue the one before: accents, vowel signs and the parts of an emoji.

These are the rules of Unicode's grapheme clusters that the standard library's tables allow.
"""

from __future__ import annotations

import re
import unicodedata
from collections.abc import Iterator

_JOINERS = "\u200c\u200d"
_SKIN_TONES, _FLAG_TAGS = "\U0001f3fb-\U0001f3ff", "\U000e0020-\U000e007f"
_SPACING_SIGNS = "\u0e33\u0eb3\uff9e\uff9f"  # of Thai, Lao and half-width kana
_HANGUL_ENDINGS = "\u1160-\u11ff\ud7b0-\ud7ff"
_FLAG_LETTERS = "\U0001f1e6-\U0001f1ff"
_OTHER_PART = re.compile(f"[{_JOINERS}{_SKIN_TONES}{_FLAG_TAGS}{_SPACING_SIGNS}{_HANGUL_ENDINGS}]")


def continues(character: str) -> bool:
    """Whether a character belongs to the one before it, whatever that is."""
    return unicodedata.category(character)[0] == "M" or bool(_OTHER_PART.match(character))


def continuations(text: str) -> Iterator[int]:
    """The positions before which a text must not be cut."""
    if parts := "".join(filter(continues, set(text))):
        yield from map(re.Match.start, re.finditer(f"[{parts}]", text))
    for pair in re.finditer(f"\u200d[^\\w\\s]|[{_FLAG_LETTERS}]{{2}}", text):
        yield pair.start() + 1
