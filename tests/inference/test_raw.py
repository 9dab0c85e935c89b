"""The graph that reads raw columns, against the model's own predictions."""

from functools import partial

import numpy as np
import onnx
import onnxruntime
import pandas as pd
import pytest

from gnn_pl import (
    MLP,
    Digits,
    GroupNetwork,
    InputError,
    RandomSearch,
    Run,
    TableData,
    export_onnx,
    load_model,
)
from tests.helpers import RELEASE


def visits(seed, rows=400):
    """Some columns have the names of the graph's own values."""
    random = np.random.default_rng(seed)
    days = pd.Timestamp("1899-01-01") + pd.to_timedelta(
        random.integers(74_000 * 24, size=rows), "h"
    )
    frame = pd.DataFrame(
        {
            "depth": 1e9 + random.normal(size=rows).round(2),
            "outputs": np.where(np.arange(rows) % 150 == 7, 1e7, random.normal(size=rows)),
            "x": random.choice([1.5, 2.5, 4, -999], rows),
            "Straße": random.choice(["Große Allee", "ÉCOLE", "McKay St.", "NA"], rows),
            "zip": random.choice(["007", "012", "345"], rows),
            "smoker": random.choice(["Yes", "no"], rows),
            "twin": random.integers(2, size=rows),
            "iso": days.strftime("%Y-%m-%d"),
            "stamp": days[::-1].strftime("%Y-%m-%dT%H:%M:%S"),
            "us": np.roll(days.strftime("%m/%d/%Y %H:%M"), 1),
            "dotted": np.roll(days.strftime("%d.%m.%Y"), 2),
            "clock": days.strftime("%H:%M"),
        }
    )
    frame = frame.mask(random.random(frame.shape) < 0.1)
    return frame.assign(y=1e9 + random.normal(size=rows), kind=random.choice(list("abc"), rows))


def served(frame, output):
    onnx.checker.check_model("raw.onnx", full_check=True)
    session, columns = onnxruntime.InferenceSession("raw.onnx"), {}
    for given in session.get_inputs():
        values, is_text = frame[[given.name]], given.type == "tensor(string)"
        columns[given.name] = (
            values.fillna("").to_numpy(object) if is_text else values.to_numpy(float)
        )
    return session.run([output], columns)[0]


@pytest.fixture(scope="module")
def fitted(tmp_path_factory):
    visits(0).to_csv(path := tmp_path_factory.mktemp("visits") / "a.csv", index=False)

    def fit(target, **run):
        ignore = {"y": "kind", "kind": "y"}[target]
        data = TableData(
            path=path, target=target, ignore=ignore, missing=[-999], class_weights=target == "kind"
        )
        search = RandomSearch(neurons=8)
        Run(data=data, search=search, folder=path.parent, progress=False, **run).fit(
            GroupNetwork, max_epochs=2
        )
        return load_model(path.parent)

    return fit


@pytest.mark.parametrize(("target", "most"), [("y", None), ("kind", None), ("y", 6)])
def test_it_predicts_as_the_model_does(fitted, target, most):
    export_onnx(model := fitted(target, max_inputs=most), "raw.onnx", raw=True)
    new = visits(1)
    new.loc[:3, "Straße"] = ["GROSSE ALLEE", "école", " McKay St.", "Elsewhere"]
    new.loc[:1, ["zip", "smoker", "iso"]] = [["7", "TRUE", "2000-02-29"], ["12.0", "0", "N/A"]]
    expected = model.predict(new) if target == "y" else model.predict_proba(new)
    for rows in (1, len(new)):
        found = served(new[:rows], "predictions" if target == "y" else "probabilities")
        assert np.abs(found - expected[:rows]).max() < 1e-4 * expected.std()


def test_what_it_cannot_read_is_not_passed_over(fitted):
    export_onnx(fitted("y"), "raw.onnx", raw=True)
    assert served(visits(1, 2).assign(zip=["007", "999"]), "unseen").tolist() == [[False], [True]]
    for name, value in {
        "iso": "1 March 2024",
        "us": "13/01/2024",
        "clock": "2 PM",
        "smoker": "maybe",
    }.items():
        with pytest.raises(Exception, match=f'"{name}" must be'):
            served(visits(1, 2).assign(**{name: value}), "predictions")


@pytest.mark.parametrize(
    ("name", "table"), [("group", "points"), ("quirks", "stays"), ("screened", "wide")]
)
def test_models_of_release_1(name, table):
    export_onnx(model := load_model(RELEASE / "finished" / name), "raw.onnx", raw=True)
    frame = pd.read_csv(RELEASE / f"{table}.csv")
    np.testing.assert_allclose(served(frame, "outputs"), model.outputs(frame), atol=1e-4)


def test_images():
    model = Run(data=Digits(), progress=False).fit(partial(MLP, hidden=[4]), max_epochs=1)
    export_onnx(model, "raw.onnx", raw=True)
    frame = pd.DataFrame(
        np.random.default_rng(0).random((5, 64)), columns=model.preprocessor.needed
    )
    np.testing.assert_allclose(
        served(frame, "probabilities"), model.predict_proba(frame), atol=1e-5
    )


@pytest.mark.parametrize(
    ("name", "cause"),
    [("table", '"note" holds English text'), ("molecules", '"smiles" holds molecules')],
)
def test_a_column_that_onnx_cannot_read_is_named(name, cause):
    with pytest.raises(InputError, match=cause):
        export_onnx(load_model(RELEASE / "finished" / name), "raw.onnx", raw=True)
