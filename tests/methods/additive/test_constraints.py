"""A monotone constraint holds on every row, far beyond the training range, and in ONNX."""

from functools import partial

import numpy as np
import onnxruntime
import pandas as pd
import pytest

from gnn_pl import (
    AdditiveClassifier,
    AdditiveNetwork,
    InputError,
    Run,
    TableData,
    export_onnx,
    load_model,
)
from tests.loans import SIGNS, loans, trained

pytestmark = pytest.mark.filterwarnings("ignore::gnn_pl.DataWarning")
NUMBERS = np.r_[
    -(10.0 ** np.arange(7, -1, -1)), np.linspace(0, 1, 9), 2:60:2, 10.0 ** np.arange(2, 8)
]
GRIDS = {
    "income": NUMBERS,
    "debt": NUMBERS,
    "applied": np.datetime64("2015-01-01") + np.arange(0, 5000, 97),
}


def worst_step(predict, name, sign):
    """The largest move against the sign, as one column runs along its grid in 30 rows."""
    rows = loans(30, seed=1).merge(pd.DataFrame({"new": GRIDS[name]}), "cross")
    curves = predict(rows.assign(**{name: rows.new})).reshape(30, -1)
    return (-sign * np.diff(curves) / abs(curves).max()).max()


@pytest.mark.parametrize("target", ["status", "price"])
def test_no_row_breaks_a_constraint_that_the_data_breaks(target):
    def predictor(model):
        return lambda rows: (model.predict if target == "price" else model.predict_proba)(rows)[
            :, 0
        ]

    for name, sign in SIGNS.items():
        assert worst_step(predictor(trained(target, constrained=True)), name, sign) < 1e-6
        assert worst_step(predictor(trained(target)), name, sign) > 1e-3


def test_the_raw_graph_keeps_the_constraints_the_threshold_and_the_range():
    model, rows = trained("status", constrained=True), loans(400, seed=1)
    export_onnx(model, "model.onnx", raw=True, threshold="recall:0.8")
    session = onnxruntime.InferenceSession("model.onnx")

    def served(rows, *names):
        typed = rows.assign(applied=rows.applied.dt.strftime("%Y-%m-%d"))
        kinds = {
            each.name: object if "string" in each.type else float for each in session.get_inputs()
        }
        return session.run(
            names, {name: typed[[name]].to_numpy(kind) for name, kind in kinds.items()}
        )

    assert worst_step(lambda rows: served(rows, "probabilities")[0][:, 0], "debt", 1) < 1e-6
    rows.loc[5, "income"], rows.loc[6, "applied"] = 9000, pd.Timestamp("2030-01-01")
    probabilities, decisions, far = served(rows, "probabilities", "decision", "out_of_range")
    np.testing.assert_allclose(probabilities, model.predict_proba(rows), atol=1e-4)
    assert decisions[:, 0].tolist() == (model.predict(rows, "recall:0.8") == "default").tolist()
    assert np.flatnonzero(far).tolist() == [1, 2, 5, 6]
    assert far[:, 0].tolist() == ["far outside" in text for text in model.warnings(rows)]


def test_from_the_command_beside_a_text_with_a_chosen_class(cli):
    frame = loans(600).assign(note=np.resize([f"w{i} w{i % 7} w{i % 11}" for i in range(250)], 600))
    frame.to_csv("loans.csv", index=False)
    line = (
        "model=additive data=table data.path=loans.csv data.target=status data.text=note ensemble=1"
    )
    cli(f"{line} trainer.max_epochs=2 model.monotone={{DEBT:-1}} model.positive=Repaid")
    model = load_model("run")
    assert [*model.thresholds(0.5)] == ["repaid"]
    assert (
        worst_step(lambda rows: model.predict_proba(rows.assign(note="w1"))[:, 1], "debt", -1)
        < 1e-6
    )


@pytest.mark.parametrize("monotone", [{0: 1}, {"x0": 1}, [1, 0]])
def test_an_estimator_constrains_its_second_class(monotone):
    x = np.random.default_rng(0).normal(size=(300, 2))
    y = np.where(np.sin(3 * x[:, 0]) + x[:, 0] > -1, "b", "a")
    model = AdditiveClassifier(monotone=monotone, ensemble=1, max_epochs=3).fit(x, y)
    steps = np.diff(model.predict_proba(np.c_[np.linspace(-4, 4, 50), np.zeros(50)])[:, 1])
    assert steps.min() > -1e-6 and steps.sum() > 0.3


@pytest.mark.parametrize(
    ("monotone", "target", "cause"),
    [
        ({"home": 1}, "status", "holds categories. Only numbers and dates"),
        ({"dept": 1}, "status", 'Did you mean "debt"'),
        ({"loan_id": 1}, "status", "not a column that the model reads"),
        ({"debt": 2}, "status", "a sign each"),
        ({"debt": 1}, "home", "has 3 classes"),
    ],
)
def test_what_has_no_order_is_refused(monotone, target, cause):
    loans(200).to_csv("loans.csv", index=False)
    with pytest.raises(InputError, match=cause):
        Run(data=TableData(path="loans.csv", target=target)).fit(
            partial(AdditiveNetwork, monotone=monotone)
        )


def test_a_constrained_command_keeps_the_default_ensemble(cli):
    loans(200).to_csv("loans.csv", index=False)
    line = "model=additive data=table data.path=loans.csv data.target=price trainer.max_epochs=1"
    cli(f"{line} model.monotone={{debt:1}}")
    assert [part.monotone for part in load_model("run").network.networks] == [{"debt": 1}] * 3


def test_a_mender_or_a_screen_may_not_come_between_a_column_and_its_constraint():
    frame = pd.DataFrame(np.random.default_rng(0).normal(size=(300, 20))).add_prefix("s")
    frame["y"], frame.loc[:2, "s0"] = frame.s0 + frame.s1, 1e5
    frame.to_csv("table.csv", index=False)
    for settings, cause in (
        ({"mend": True}, "would break"),
        ({"max_inputs": 2}, "screen left out"),
    ):
        run = Run(data=TableData(path="table.csv", target="y"), **settings)
        with pytest.raises(InputError, match=cause):
            run.fit(partial(AdditiveNetwork, monotone={"s0": 1}))
