import pytest

from mrf import FormatError
from mrf.io.edge_lists import read_graph


def assert_is_path_and_node(graph):
    assert set(graph) == set("abcd")
    assert set(map(frozenset, graph.edges)) == {frozenset("ab"), frozenset("bc")}


@pytest.mark.parametrize(
    "text",
    ["a-b,b-c,d", "a-b b-c d", "a - b - c; d", "a b, b c, d", "a,b;b,c;d", "a--b\nb–c\nd # alone"],
)
def test_inline(text):
    assert_is_path_and_node(read_graph(text))
    assert_is_path_and_node(read_graph(text.upper(), list("abcd")))


@pytest.mark.parametrize(
    "text",
    [
        "a b\nb c\nd\n",
        "# edges\n\na\tb\r\nb\tc\r\nd",
        "\ufeffSource,Target\na,b\nb,c\n,\nd,\n",
        '"a";"b"\n"b";"c"\n"d"\n',
        "a b {}\nb c {'weight': 2}\nd\n",
        "a-b, b-c\nd\n",
        "target,source\na,b\nb,c\nd\n",
    ],
)
def test_file(tmp_path, text):
    (tmp_path / "g.txt").write_bytes(text.encode())
    assert_is_path_and_node(read_graph(str(tmp_path / "g.txt")))


def test_a_files_text_reads_the_same_inline():
    assert_is_path_and_node(read_graph("a,b\nb,c\nd\n"))


def test_known_names_may_hold_spaces_and_dashes():
    graph = read_graph("x-ray-lung cancer, x", ["x", "x-ray", "lung cancer"])
    assert list(graph.edges) == [("x-ray", "lung cancer")]
    assert len(graph) == 3


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("a->b", "undirected"),
        ("a-a", "joins 'a' to itself"),
        ("a-b\nb, c", "ambiguous: write b-c for an edge"),
        ("a-", "expected an edge"),
        ("a b c", "expected an edge"),
        ("a-z", "'z' is not among the variables"),
        ("edges.txt", "no file has that name"),
        ("", "names no node"),
    ],
)
def test_a_fault_is_named(text, message):
    with pytest.raises(FormatError, match=message):
        read_graph(text, list("abc"))


def test_a_header_is_never_taken_for_an_edge():
    with pytest.raises(FormatError, match="looks like a header; remove what is above"):
        read_graph("My network\nsource,target\na,b\n")
    assert list(read_graph("source-target, target-a").edges) == [
        ("source", "target"),
        ("target", "a"),
    ]


def test_a_fault_in_a_file_has_its_line(tmp_path):
    (tmp_path / "g.txt").write_text("a b\n\na,b,c\n")
    with pytest.raises(FormatError, match=r"g.txt, line 3: expected an edge"):
        read_graph(tmp_path / "g.txt")
