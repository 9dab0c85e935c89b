"""The public names, as a stranger meets them in an editor."""

import inspect
import re
import sys
from pathlib import Path

import pytest

import gnn_pl
from tests.helpers import ROOT, run_process


def arguments(thing):
    """List the parameters of one of our functions, or of one of our classes' constructors."""
    if isinstance(thing, property) or (inspect.isclass(thing) and issubclass(thing, Exception)):
        return []
    called = thing.__init__ if inspect.isclass(thing) else thing
    if not getattr(called, "__module__", "").startswith("gnn_pl"):
        return []
    return [p for name, p in inspect.signature(called).parameters.items() if name != "self"]


def members(cls):
    """Find the public methods and properties that a class adds to its public bases."""
    if not inspect.isclass(cls):
        return {}
    ours = [base for base in cls.__mro__ if base.__module__.startswith("gnn_pl")]
    public = [base for base in ours[1:] if base.__name__ in gnn_pl.__all__]
    foreign = [base for base in cls.__mro__ if base not in ours]
    found = {}
    for base in ours:
        for name, member in vars(base).items():
            function = getattr(member, "__func__", member)
            if name[0] == "_" or not (inspect.isfunction(function) or isinstance(member, property)):
                continue
            # An override of another library's hook needs no docstring.
            documented_elsewhere = public if function.__doc__ else public + foreign
            if not any(hasattr(other, name) for other in documented_elsewhere):
                found[name] = getattr(cls, name)
    return found


def undescribed(thing):
    doc = inspect.getdoc(thing) or ""
    listed = ", ".join(re.findall(r"^    (\w+(?:, \w+)*):\s", doc, re.M)).split(", ")
    return [p.name for p in arguments(thing) if p.name not in listed] if doc else ["all"]


@pytest.mark.parametrize("name", gnn_pl.__all__)
def test_each_name_describes_its_arguments_and_has_an_example(name):
    thing = getattr(gnn_pl, name)
    parts = {name: thing} | members(thing)
    assert {key: found for key, part in parts.items() if (found := undescribed(part))} == {}
    assert ">>>" in thing.__doc__  # pytest runs it as a doctest.


def test_the_api_pages_list_exactly_the_public_names():
    folder = ROOT / "docs/reference/api"
    pages = "".join(page.read_text("utf-8") for page in folder.glob("*.md"))
    assert sorted(re.findall(r"^::: gnn_pl\.(\S+)$", pages, re.M)) == sorted(gnn_pl.__all__)
    table = (folder / "index.md").read_text("utf-8").partition("|---|")[2]
    assert sorted(re.findall(r"`(\w+)`", table)) == sorted(gnn_pl.__all__)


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
