"""The everyday benchmark has a row for each public name and command, and all its rows run."""

import importlib
import re
from importlib.util import find_spec
from pathlib import Path

import click
import pytest

from mrf.cli import main

pytestmark = pytest.mark.filterwarnings("ignore::mrf.ConvergenceWarning")

BENCHMARKS = Path(__file__).with_name("benchmarks")
AREAS = {
    "mrf": ["models", "exact", "approximate", "search"],
    "mrf.io": ["files"],
    "mrf.learning": ["learning"],
    "mrf.linear_chain": ["chains"],
    "mrf.markov": ["markov"],
    "mrf.plot": ["pictures"],
    "mrf.torch": ["pytorch"],
}


@pytest.fixture
def names_timed(tmp_path, monkeypatch):
    monkeypatch.syspath_prepend(BENCHMARKS)
    monkeypatch.setenv("MPLBACKEND", "agg")

    def run(area):
        calls = importlib.import_module(f"calls.{area}").calls(10, tmp_path)
        for call in calls.values():
            call()
        return set(re.findall(r"\w+", " ".join(re.findall("`.*?`", " ".join(calls)))))

    return run


@pytest.mark.parametrize("package", AREAS)
def test_each_public_name_is_timed(package, names_timed):
    if package == "mrf.torch" and not find_spec("torch"):
        pytest.skip("PyTorch is not installed")
    public = importlib.import_module(package).__all__
    wanted = {name for name in public if not name.endswith(("Error", "Warning"))}
    assert not wanted.difference(*map(names_timed, AREAS[package]))


def test_each_command_is_timed(names_timed):
    assert set(main.list_commands(click.Context(main))) <= names_timed("commands")
