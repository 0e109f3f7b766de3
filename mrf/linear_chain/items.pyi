from collections.abc import Iterable
from typing import Any, final

from mrf.engine.chain.corpus import Corpus
from mrf.engine.string_table import StringTable

@final
class ItemEncoder:
    def __new__(cls, attributes: StringTable, grows: bool, columns: int = 0) -> ItemEncoder: ...
    @property
    def columns(self) -> int: ...
    def encode(self, sequences: Iterable[Any]) -> Corpus: ...
