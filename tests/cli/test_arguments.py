"""Names arrive as they were typed. Hydra's own parser is the judge."""

import numpy as np
import pytest
from hydra.core.override_parser.overrides_parser import OverridesParser

from gnn_pl.cli.arguments import as_typed, quoted, unquoted


def read(argument):
    override = OverridesParser.create().parse_override(argument)
    return list(override.sweep_iterator()) if override.is_sweep_override() else override.value()


@pytest.mark.parametrize(
    "name",
    [
        *(
            r"\\server\share\x.csv",
            "C:\\My data\\",
            "2024.10",
            "007",
            "1e3",
            "1_000",
            "true",
            "inf",
        ),
        *("weight (kg)", "Größe", "Price, USD ($)", "it's", "a=b", "x[0]", "~/a b.csv", "#1"),
    ],
)
def test_a_name_stays_as_typed(name):
    assert read(as_typed(f"data.path={name}")) == name


@pytest.mark.parametrize(
    "argument",
    [
        *(
            "seed=0,1",
            "data.fold=range(5)",
            "model.hidden=[5,3],[2]",
            "optimizer.lr=1e-3",
            "~logger",
        ),
        *("data.target='a,b'", "data.target=[a,'b, c']", "data.path=a.csv,b.csv", "data.ignore=[]"),
        *(
            "data.path=${oc.env:HOME,x}/a.csv",
            "resume=true",
            "data.group=null",
            r"data.target=a\,b",
        ),
        *("+x={a: 1, b: [2]}", "data.target=choice(a,b)", "data.target=[a,b],[c]", "logger.name="),
        *("hydra.run.dir=outputs/${now:%H}", "+x=[{a:1,b:2},{c:3}]", "+x=[[1,2],[3]]"),
    ],
)
def test_hydras_own_grammar_keeps_its_meaning(argument):
    def plain(value):
        return (
            [plain(v) for v in value] if isinstance(value, list) else getattr(value, "text", value)
        )

    assert plain(read(as_typed(argument))) == plain(read(argument))


def test_any_text_survives_its_quotes():
    random = np.random.default_rng(0)
    for _ in range(300):
        text = "".join(random.choice(list("a\\'\", é"), random.integers(7)))
        assert read(f"x={quoted(text)}") == unquoted(quoted(text)) == text
