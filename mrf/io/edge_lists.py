"""Undirected graphs as lists of edges, in a file or typed on a command line.

An edge is `a-b`, or two names on their own. A lone name is a node, `a-b-c` is a path, and `#`
starts a comment. In a file or a text of several lines, `a,b` alone on a line is an edge; elsewhere
commas separate items.
"""

from __future__ import annotations

import os
import re
from collections.abc import Iterator, Sequence
from itertools import groupby, pairwise
from typing import TYPE_CHECKING

from mrf.errors import FormatError
from mrf.files import StrPath
from mrf.io.tables import read_utf8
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
_SEPARATORS = {"comma", "semicolon"}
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
    text = read_utf8(source).decode() if is_file else str(source)
    place = source if is_file else f"the graph {text[:60]!r} (no file has that name)"
    parser = _Parser(names)
    graph: nx.Graph[str] = nx.Graph()
    lines = [parser.tokens(line) for line in text.splitlines()]
    has_links = any(kind == "link" for tokens in lines for kind, _ in tokens)
    is_table = is_file or sum(map(bool, lines)) > 1
    for number, tokens in enumerate(lines, 1):
        try:
            for path in _line_paths(tokens, is_table, has_links):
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

    def tokens(self, line: str) -> list[Token]:
        matches = self.pattern.finditer(line)
        return [(str(m.lastgroup), m[str(m.lastgroup)]) for m in matches if not m["ignored"]]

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


def _line_paths(tokens: list[Token], is_table: bool, has_links: bool) -> Iterator[list[str]]:
    """The paths on a line. The flags say if the list has a line for each item, and any dash."""
    kinds = {kind for kind, _ in tokens}
    if "arrow" in kinds:
        raise FormatError("the graph is undirected: write an edge as a-b, with no arrow")
    if "link" in kinds:
        breaks = _SEPARATORS
    elif is_table:
        breaks, names = set(), [text for kind, text in tokens if kind not in _SEPARATORS]
        if has_links and kinds & _SEPARATORS and len(names) == 2:
            cause = f"write {'-'.join(names)} for an edge, or each node on a line of its own"
            raise FormatError(f"two names among edges with dashes are ambiguous: {cause}")
    else:
        breaks = {"semicolon"} & kinds or {"comma"}
    for is_break, item in groupby(tokens, lambda token: token[0] in breaks):
        if not is_break:
            yield from _paths([token for token in item if token[0] not in _SEPARATORS])


def _paths(item: list[Token]) -> list[list[str]]:
    """The runs of linked names in an item. Two names with no link at all are an edge."""
    shape = "".join("-" if kind == "link" else "n" for kind, _ in item)
    words = [text.strip() for _, text in item]
    if shape in ("", "n", "nn"):
        return [words] if words else []
    if "-" not in shape or not re.fullmatch(r"n(-?n)*", shape):
        raise FormatError(f"expected an edge such as a-b, or one name, not {' '.join(words)!r}")
    return [words[run.start() : run.end() : 2] for run in re.finditer(r"n(-n)*", shape)]
