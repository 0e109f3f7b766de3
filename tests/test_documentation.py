"""The code in the docs, the docstrings and the examples all runs."""

import doctest
import importlib
import re
import runpy
import sys
from pathlib import Path

import pytest

import mrf

ROOT = Path(__file__).parents[1]
PACKAGE = Path(mrf.__file__).parent
OPTIONAL = {"torch", "dask", "distributed"}
BLOCK = re.compile(r"^```python\n(.*?)^```", re.DOTALL | re.MULTILINE)


def containing(text, paths):
    chosen = [path for path in sorted(paths) if text in path.read_text("utf-8")]
    return pytest.mark.parametrize(
        "path", chosen, ids=[f"{p.parent.name}/{p.name}" for p in chosen]
    )


@pytest.fixture(autouse=True)
def scratch_folder(path, tmp_path, monkeypatch):
    """Skip what needs an extra that is not installed, and keep what is written out of the tree."""
    for name in OPTIONAL:
        if re.search(rf"^(import|from) (mrf\.)?{name}\b", path.read_text("utf-8"), re.MULTILINE):
            pytest.importorskip(name)
    monkeypatch.chdir(tmp_path)
    monkeypatch.setenv("MPLBACKEND", "agg")
    monkeypatch.setenv("PYTHONPATH", str(PACKAGE.parent))


@containing("```python", [*ROOT.glob("README*.md"), *ROOT.glob("docs/**/*.md")])
def test_page(path):
    """A block with >>> is checked against its output; the others only have to run."""
    names, runner = {"__name__": "__main__"}, doctest.DocTestRunner(optionflags=doctest.ELLIPSIS)
    for block in BLOCK.findall(path.read_text("utf-8")):
        if ">>>" in block:
            test = doctest.DocTestParser().get_doctest(block, names, path.name, str(path), 0)
            assert runner.run(test, clear_globs=False).failed == 0
            names = test.globs
        else:
            exec(compile(block, str(path), "exec"), names)


@containing(">>>", PACKAGE.rglob("*.py"))
def test_docstrings(path):
    parts = path.relative_to(PACKAGE.parent).with_suffix("").parts
    module = importlib.import_module(".".join(parts).removesuffix(".__init__"))
    failed, attempted = doctest.testmod(
        module, extraglobs={"mrf": mrf}, optionflags=doctest.ELLIPSIS
    )
    assert attempted > 0
    assert failed == 0


@containing("", ROOT.glob("examples/*.py"))
def test_example(path, monkeypatch, capsys):
    monkeypatch.setattr(sys, "argv", [str(path)])
    runpy.run_path(str(path), run_name="__main__")
    assert capsys.readouterr().out
