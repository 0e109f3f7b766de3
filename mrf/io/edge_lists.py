"""Undirected graphs as lists of edges, in a file or typed on a command line.

An edge is `a-b`, or two names on their own. A lone name is a node, `a-b-c` is a path, and `#`
starts a comment. In a file, `a,b` alone on a line is an edge; elsewhere commas separate items.
"""

from __future__ import annotations

import os
import re
from collections.abc import Iterator, Sequence
from itertools import groupby, pairwise
from typing import TYPE_CHECKING

from mrf.errors import FormatError
from mrf.files import StrPath
from mrf.io.tables import read_text
from mrf.model.variables import brief

if TYPE_CHECKING:
    import networkx as nx

Token = tuple[str, str]  # a kind, which names a group of _TOKEN, and the text
_DASHES = r"\-–—"
_TOKEN = rf"""
    "(?P<quoted>[^"]*)" | (?P<known>KNOWN)(?=[\s,;|<\#{_DASHES}]|$) | (?P<ignored>\#.*|\{{.*?\}})
    | (?P<arrow><?-*>|<-|→) | (?P<link>[{_DASHES}]+) | (?P<comma>[,|]) | (?P<semicolon>;)
    | (?P<word>[^\s,;|<>\#{_DASHES}]+|\S)
"""
_HEADERS = [["source", "target"], ["from", "to"], ["node1", "node2"]]


def read_graph(source: StrPath, names: Sequence[str] | None = None) -> nx.Graph[str]:
    """Read an edge list from a file or, if no file has that name, from the string itself.

    Parameters
    ----------
    source : path or str
    names : list of str, optional
        The names that may occur. They are then known in any letter case, and may hold spaces
        or dashes without quotation marks.

    Examples
    --------
    >>> graph = read_graph("a-b-c, d")
    >>> list(graph.nodes), list(graph.edges)
    (['a', 'b', 'c', 'd'], [('a', 'b'), ('b', 'c')])
    """
    import networkx as nx

    is_file = not isinstance(source, str) or os.path.exists(source)
    text = read_text(source) if is_file else str(source)
    place = source if is_file else f"the graph {text[:60]!r} (no file has that name)"
    parser = _Parser(names)
    graph: nx.Graph[str] = nx.Graph()
    for number, line in enumerate(text.splitlines(), 1):
        try:
            for path in parser.paths(line, is_file):
                if graph or not parser.is_header(path):
                    nx.add_path(graph, parser.nodes(path))
        except FormatError as error:
            raise FormatError.at(place, number if is_file else None, str(error)) from None
    if not graph:
        raise FormatError.at(place, None, "it names no node")
    return graph


class _Parser:
    def __init__(self, names: Sequence[str] | None) -> None:
        self.names = names
        self.spellings = {n.casefold(): n for n in names or ()} | {n: n for n in names or ()}
        known = "|".join(map(re.escape, sorted(names or (), key=len, reverse=True))) or "(?!)"
        self.pattern = re.compile(_TOKEN.replace("KNOWN", known), re.VERBOSE | re.IGNORECASE)

    def paths(self, line: str, is_file: bool) -> Iterator[list[str]]:
        matches = self.pattern.finditer(line)
        tokens = [(str(m.lastgroup), m[str(m.lastgroup)]) for m in matches if not m["ignored"]]
        kinds = {kind for kind, _ in tokens}
        if "arrow" in kinds:
            raise FormatError("the graph is undirected: write an edge as a-b, with no arrow")
        if "link" in kinds:
            breaks = {"comma", "semicolon"}
        else:
            breaks = set() if is_file else {"semicolon"} & kinds or {"comma"}
        for is_break, item in groupby(tokens, lambda token: token[0] in breaks):
            if not is_break:
                yield from _paths([t for t in item if t[0] not in ("comma", "semicolon")])

    def is_header(self, path: list[str]) -> bool:
        words = [word.casefold() for word in path]
        return words in _HEADERS and not all(word in self.spellings for word in words)

    def nodes(self, path: list[str]) -> list[str]:
        nodes = [self.spellings.get(w) or self.spellings.get(w.casefold(), w) for w in path]
        for node in nodes:
            if self.names is not None and node not in self.spellings:
                raise FormatError(f"{node!r} is not among the variables {brief(self.names)}")
        for node, following in pairwise(nodes):
            if node == following:
                raise FormatError(f"an edge joins {node!r} to itself")
        return nodes


def _paths(item: list[Token]) -> list[list[str]]:
    """The runs of linked names in an item. Two names with no link at all are an edge."""
    shape = "".join("-" if kind == "link" else "n" for kind, _ in item)
    words = [text.strip() for _, text in item]
    if shape in ("", "n", "nn"):
        return [words] if words else []
    if "-" not in shape or not re.fullmatch(r"n(-?n)*", shape):
        raise FormatError(f"expected an edge such as a-b, or one name, not {' '.join(words)!r}")
    return [words[run.start() : run.end() : 2] for run in re.finditer(r"n(-n)*", shape)]
