import csv
import gzip
import io
from itertools import pairwise

import numpy as np
import pytest

from mrf import FormatError
from mrf.io.cells import Splitter
from mrf.io.observations import read_observations
from mrf.io.tables import MISSING, Table

CLEAN = "rain,wet,probability\nno,0,0.5\nno,1,0.125\nyes,0,0.125\nyes,1,0.25\n"


@pytest.fixture
def saved(tmp_path):
    def save(text):
        (tmp_path / "t.csv").write_bytes(text if isinstance(text, bytes) else text.encode())
        return tmp_path / "t.csv"

    return save


@pytest.mark.parametrize(
    "text",
    [
        CLEAN,
        CLEAN.rstrip(),
        "\ufeff" + CLEAN.replace("\n", "\r\n"),
        CLEAN.replace("\n", "\r"),
        CLEAN.replace(",", "\t"),
        CLEAN.replace(",", "|"),
        CLEAN.replace(",", "   "),
        CLEAN.replace(",", " , "),
        CLEAN.replace(",", ";").replace(".", ","),
        "sep=;\n" + CLEAN.replace(",", ";"),
        "Weather, by day\n\n" + CLEAN,
        "Weather,,\n,,\n" + CLEAN + ",,\n,,\n",
        CLEAN.replace("\n", "\n\n"),
        CLEAN.replace("\n", ",,\n"),
        "".join(f",{line}\n" for line in CLEAN.splitlines()),
        CLEAN.replace("no", '"no"').replace("0.25", '"0,25"'),
        CLEAN.replace("0.5", "50%").replace("0.125", "1/8").replace("0.25", "2.5E-01"),
        CLEAN.replace(",0,", ",0.0,").replace(",1,", ",1.0,"),
        CLEAN.replace("rain,wet,probability", "Rain,WET,Probability"),
    ],
)
def test_every_dialect_gives_the_same_table(saved, text):
    data = read_observations(saved(text), "rain-wet")
    assert list(data.labels.values()) == [["no", "yes"], [0, 1]]
    assert data.states.tolist() == [[0, 0], [0, 1], [1, 0], [1, 1]]
    assert data.table.numbers(data.weight_column).tolist() == [0.5, 0.125, 0.125, 0.25]


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("", "the file is empty"),
        ("rain,wet\n", "no rows below"),
        (CLEAN.encode("utf-16"), "not UTF-8"),
        (CLEAN + "yes,1\n", "line 6: the header has 3 cells, and this row has 2"),
        (CLEAN + "yes,1,0,5\n", "line 6: the header has 3 cells, and this row has 4"),
        (CLEAN + "\nyes,,0.5\n", "line 7: the empty cell in column 'wet' is a missing value"),
        (CLEAN + "NA,1,0.5\n", "line 6: 'NA' in column 'rain' is a missing value"),
        (CLEAN + "Yes,1,0.5\n", "line 6: 'Yes' in column 'rain' is also spelled 'yes'"),
        (CLEAN + "yes,1.0,0.5\n", "'1.0' in column 'wet' is also spelled '1'"),
        (CLEAN + "yes,1?,0.5\n", "line 6: '1[?]' in column 'wet' is its only text among numbers"),
        (CLEAN + "yes.,1,0.5\n", "is also spelled"),
        (CLEAN + "#REF!,1,0.5\n", "'#REF!' in column 'rain' is a missing value"),
        (CLEAN + "yes,2,-0.5\n", "line 6: '-0.5' in column 'probability' is not a number of 0"),
        (CLEAN + "yes,2,inf\n", "'inf' in column 'probability'"),
        (CLEAN + "yes,2,1e-999\n", "'1e-999' in column 'probability'"),
        (CLEAN + "yes,2,\n", "the empty cell in column 'probability'"),
        (CLEAN + "Total,,1\n", "line 6: this is a row of totals"),
        (CLEAN + CLEAN, "line 6: the header is repeated"),
        (CLEAN.replace("wet", "rain"), "column 2 of the header repeats the name 'rain'"),
        (CLEAN.replace("wet", ""), "column 2 of the header has no name"),
        (CLEAN.replace("probability", ""), "line 1: column 3 of the header has no name"),
        (CLEAN.replace("probability", "p"), r"the graph lacks the columns \['p'\]"),
        ('rain,wet\nno,0\nno,"1\nyes,0\nyes,1\n', "quotation mark left open"),
    ],
)
def test_a_fault_is_named(saved, text, message):
    def read():
        data = read_observations(saved(text), "rain-wet")
        data.table.numbers(data.weight_column)

    with pytest.raises(FormatError, match=message):
        read()


@pytest.mark.parametrize("count", ["1.000", "1,234"])
def test_a_count_that_may_have_a_thousands_mark_is_refused(saved, count):
    with pytest.raises(FormatError, match=r"line 3: .* is ambiguous"):
        Table(saved(f"a;n\nx;12\ny;{count}\n")).numbers("n", whole=True)


def test_missing_values_and_exact_labels(saved):
    table = Table(saved("gene,n\nAa,10\naa,9\nNA,?\n,2\n"))
    labels, states = table.states(["n"], allow_missing=True)
    assert (labels["n"], states[:, 0].tolist()) == ([2, 9, 10], [2, 1, MISSING, 0])
    labels, states = table.states(["gene"], allow_missing=True, exact_labels=True)
    assert (labels["gene"], states[:, 0].tolist()) == (["Aa", "aa", "NA"], [0, 1, 2, MISSING])
    assert Table(saved("n\n1\n1.0\n")).states(["n"], exact_labels=True)[0] == {"n": ["1", "1.0"]}


def test_a_column_named_count_may_be_a_variable(saved):
    data = read_observations(saved("a,count\nx,1\ny,2\n"), "a-count")
    assert data.weight_column is None
    assert list(data.labels) == ["a", "count"]


def test_quoted_cells_keep_separators_and_quotes(saved):
    table = Table(saved('"a, b",c\n"say ""hi""",é\n"x,y",5" nail\n'))
    assert table.states(table.names)[0] == {"a, b": ['say "hi"', "x,y"], "c": ['5" nail', "é"]}


def test_many_compressed_rows(tmp_path):
    rows = np.random.default_rng(0).integers(0, [2, 5, 3000], (20_000, 3))
    with gzip.open(tmp_path / "t.csv.gz", "wt") as file:
        np.savetxt(file, rows, "%d", ",", header="a,b,c", comments="")
    data = read_observations(tmp_path / "t.csv.gz", "a-b-c")
    for labels, states, column in zip(data.labels.values(), data.states.T, rows.T, strict=True):
        assert np.array_equal(np.array(labels)[states], column)


def test_a_wide_table_and_a_graph_on_its_columns(saved):
    rows = np.random.default_rng(0).permuted(np.tile([[0], [1], [2]], 3000), axis=0)
    names = [f"gene {column}" for column in range(3000)]
    lines = [names, *np.array(["AA", "AB", "BB"])[rows].tolist()]
    text = "Genotypes, by sample\n" + "".join(";".join(line) + "\n" for line in lines)
    data = read_observations(saved(text), "-".join(names))
    assert np.array_equal(data.states, rows)
    assert list(data.graph.edges) == list(pairwise(names))


@pytest.mark.parametrize(("width", "titles"), [(60, 1), (600, 1), (3000, 30)])
def test_titles_above_a_wide_table_with_a_bar_in_its_cells(saved, width, titles):
    names = [f"v{column}" for column in range(width)]
    rows = "".join(f"gi|{row % 2}{',0' * (width - 1)}\n" for row in range(200))
    table = Table(saved("Survey\n" * titles + ",".join(names) + "\n" + rows))
    assert (table.names, len(table)) == (names, 200)


def test_cells_are_split_as_the_csv_module_writes_them():
    rng = np.random.default_rng(0)
    for _ in range(50):
        cells = (
            rng.choice(list('ab,-"\n\ré '), rng.integers(2 ** rng.integers(6))) for _ in range(60)
        )
        rows = np.reshape(["".join(cell) for cell in cells], (20, 3)).tolist()
        csv.writer(text := io.StringIO()).writerows(rows)
        expected = [[cell.strip() for cell in row] for row in rows if "".join(row).strip()]
        saved = text.getvalue().removesuffix(rng.choice(["", "\n", "\r\n"])).encode()
        by_rows, by_columns = Splitter(saved, ","), Splitter(saved, ",")
        assert [[by_rows.words[code] for code in row] for _, row in by_rows] == expected
        codes, _ = by_columns.columns(3)
        assert [[by_columns.words[code] for code in row] for row in codes.T] == expected


def test_without_a_graph_each_column_but_the_weights_is_a_node(tmp_path):
    (tmp_path / "t.csv").write_text("a,Count,b\n0,3,1\n1,4,1\n")
    data = read_observations(tmp_path / "t.csv", None)
    assert (list(data.labels), data.weight_column) == (["a", "b"], "Count")
    assert list(read_observations(tmp_path / "t.csv", None, weight_column="B").labels) == [
        "a",
        "Count",
    ]
    (tmp_path / "t.csv").write_text("count\n3\n")
    with pytest.raises(FormatError, match="no column but the weights"):
        read_observations(tmp_path / "t.csv", None)
