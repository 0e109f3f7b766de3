"""Seeded damage to every file that the tagging commands read: each is used, or refused by name."""

import copy
import random
from pathlib import Path

import numpy as np
import pytest
from click.testing import CliRunner

from mrf.archive import open_archive, write_archive
from mrf.cli import main

pytestmark = pytest.mark.filterwarnings("default::mrf.ConvergenceWarning")

CORPORA = {
    "conll": "-DOCSTART- X O\n\nAda NNP B-PER\nsings VBZ O\n\n# SYM O\nBø NNP B-PER\n. . O\n",
    "conllu": "# text = au lit\n1-2\tau\t_\t_\t_\t_\t_\t_\t_\t_\n"
    "1\tà\tà\tADP\t_\t_\t2\tcase\t_\t_\n"
    "2\tle\tle\tDET\t_\t_\t0\troot\t_\tA=B\n\n1\tlit\tlit\tNOUN\t_\t_\t0\troot\t_\t_\n\n",
    "crfsuite": "@weight:2\nA\tw=a\tx:0.5\nB\tw=b\\:\tx:-1e2\n\n@weight:1\nB\tw=b\tx:\n",
    "slash": "Ada/N sings/V ./.\nand/or/C Bø/N\n",
    "segmented": "我 喜欢 图书馆\n你 喜欢 我 。\n",
}
TEMPLATE = "# words\nU0:%x[-1,0]/%lower[0,1]\nU1:%suffix[1,0,2]%shape[0,0]\nB1:%prefix[0,0,1]\nB\n"
SCRAPS = [
    *(bytes([byte]) for byte in b"\0\t\n\r\x0b\x0c\x1c \xff#/:\\_-.09%[],BU"),
    *(
        text.encode()
        for text in ("\n\n", "\u3000", "\xa0", "\x85", "\ufeff", "-DOCSTART-", "1e999")
    ),
]
VALUES = [None, True, -1, 0, 3, 2**40, 2**70, 0.5, float("nan"), "", "x", [], [[]], [0], ["x"], {}]
STYLES = [[], ["--confidence"], ["-n", "2"], ["--format", "jsonl", "--confidence", "-n", "2"]]
QUICK = ["--max-iterations", "2", "-j", "1"]


@pytest.fixture(autouse=True)
def _in_a_folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


@pytest.fixture
def rng():
    return random.Random(0)


@pytest.fixture
def rounds():
    return range(25)


def run(*arguments):
    result = CliRunner().invoke(main, arguments, catch_exceptions=False)
    assert result.exit_code == 0 or result.stderr.splitlines()[-1].startswith("Error: ")
    return result


def train(corpus, *options):
    Path("corpus").write_bytes(corpus.encode())
    assert run("train", "corpus", "-o", "model", *QUICK, *options).exit_code == 0


def damaged_text(text, rng):
    content = bytearray(text.encode())
    for _ in range(rng.randint(1, 3)):
        at = len(text[: rng.randint(0, len(text))].encode())
        content[at : at + rng.choice([0, 0, 1, 3, 30])] = rng.choice([b"", *SCRAPS])
    return content


def damaged_data(data, rng):
    if not (data and isinstance(data, dict | list)) or rng.random() < 0.1:
        return rng.choice(VALUES)
    data, key = copy.copy(data), rng.choice([*data] if isinstance(data, dict) else range(len(data)))
    data[key] = damaged_data(data[key], rng)
    if rng.random() < 0.1:
        del data[key]
    return data


def damaged_array(array, rng):
    flat = array.flatten()
    with np.errstate(all="ignore"):
        value = np.array(rng.choice([-1, 0, 1, 99, 2**31 - 1, 1e300, np.nan])).astype(flat.dtype)
        flat[rng.randrange(flat.size + 1) :][:1] = value
        others = flat[1:], flat[:0], flat[None], np.tile(flat, 2), flat.astype(rng.choice("bfD"))
    return rng.choice([flat.reshape(array.shape), rng.choice(others)])


def damaged_archives(path, kind, rng, rounds):
    """Write it again and again with a right checksum, so that the fault gets to its reader."""
    with open_archive(path, kind, 1) as archive:
        data, arrays = archive.data, archive.arrays
    for _ in rounds:
        name = rng.choice(list(arrays))
        changes = [{"data": damaged_data(data, rng)}] * 2
        changes.append({"arrays": {**arrays, name: damaged_array(arrays[name], rng)}})
        write_archive(archive._replace(**rng.choice(changes)), path)
        yield


@pytest.mark.parametrize("format", CORPORA)
def test_corpora(format, rng, rounds):
    train(CORPORA[format])
    for _ in rounds:
        Path("damaged").write_bytes(damaged_text(CORPORA[format], rng))
        named = rng.choice(
            [[], ["--input-format", format], ["--input-format", rng.choice([*CORPORA])]]
        )
        run("train", "damaged", "-o", "other", *QUICK, *named)
        run("eval", "model", "damaged", *named)
        run("tag", "model", "damaged", *named, *rng.choice(STYLES))


def test_templates(rng, rounds):
    Path("corpus").write_bytes(CORPORA["conll"].encode())
    for _ in rounds:
        Path("template").write_bytes(damaged_text(TEMPLATE, rng))
        if run("train", "corpus", "-o", "model", "-t", "template", *QUICK).exit_code == 0:
            assert run("tag", "model", "corpus").exit_code == 0


@pytest.mark.parametrize("format", ["conll", "conllu", "crfsuite"])
def test_saved_taggers(format, rng, rounds):
    Path("template").write_text(TEMPLATE)
    train(CORPORA[format], *["-t", "template"] * (format == "conll"))
    for _ in damaged_archives("model", "linear-chain CRF", rng, rounds):
        run("info", "model")
        run("eval", "model", "corpus")
        run("tag", "model", "corpus", *rng.choice(STYLES))


@pytest.mark.parametrize("algorithm", ["lbfgs", "l2sgd", "ap", "arow"])
def test_checkpoints(algorithm, rng, rounds):
    options = ["--algorithm", algorithm, "--checkpoint", "state"]
    options += ["--dev", "corpus", "--early-stopping", "2"]
    train(CORPORA["crfsuite"], *options)
    for _ in damaged_archives("state", "CRF checkpoint", rng, rounds):
        result = run("train", "corpus", "-o", "model", *options, "--max-iterations", "4")
        assert result.exit_code or run("tag", "model", "corpus").exit_code == 0
