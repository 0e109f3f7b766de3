from collections.abc import Iterable
from typing import Any, final

from mrf.engine.factors import Ints, Longs
from mrf.engine.string_table import StringTable
from mrf.linear_chain.sentences import Sentences
from mrf.linear_chain.template import Program

def intern_rows(sentences: Iterable[Any], columns: int) -> tuple[StringTable, Ints, Longs]: ...

@final
class Expander:
    def __new__(cls, program: Program, sentences: Sentences) -> Expander: ...
    def expand(self, lines: Longs, skipped: int, attributes: StringTable, grow: bool) -> Ints: ...
