"""The public names, as a stranger meets them in an editor."""

import inspect
import re
import sys
from pathlib import Path

import pytest

import gnn_pl
from docs import reference
from tests.helpers import ROOT, run_process


def undescribed(thing):
    doc = inspect.getdoc(thing) or ""
    listed = ", ".join(re.findall(r"^    (\w+(?:, \w+)*):\s", doc, re.M)).split(", ")
    return [p.name for p in reference.arguments(thing) if p.name not in listed] if doc else ["all"]


@pytest.mark.parametrize("name", gnn_pl.__all__)
def test_each_name_describes_its_arguments_and_has_an_example(name):
    thing = getattr(gnn_pl, name)
    parts = {name: thing} | dict(reference.members(thing))
    assert {key: found for key, part in parts.items() if (found := undescribed(part))} == {}
    assert ">>>" in thing.__doc__  # pytest runs it as a doctest.


def test_the_reference_page_is_current():
    assert reference.PAGE.read_text("utf-8") == reference.page(), "Run: make docs"


@pytest.mark.slow
def test_a_type_checker_sees_through_the_lazy_imports():
    Path("mine.py").write_text("import gnn_pl\ngnn_pl.PSA(density='high')\ngnn_pl.PAS\n")
    line = [
        sys.executable,
        "-m",
        "mypy",
        "--cache-dir",
        ROOT / ".mypy_cache",
        Path("mine.py").absolute(),
    ]
    output = run_process(line, check=False, cwd=ROOT).stdout
    assert 'Argument "density" to "PSA" has incompatible type "str"' in output
    assert 'has no attribute "PAS"' in output
