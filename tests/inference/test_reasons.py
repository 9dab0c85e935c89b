"""Terms reproduce the prediction, and reasons are exact, centred, and push toward the decision."""

from itertools import permutations

import numpy as np
import pandas as pd
import pytest
import torch

from gnn_pl import BSNN, MLP, AdditiveNetwork, InputError, Run, TableData, predict_file
from gnn_pl.methods.base import terms_of
from tests.loans import loans, trained

pytestmark = pytest.mark.filterwarnings("ignore::gnn_pl.DataWarning")
ROWS = loans(500, seed=1)


@pytest.mark.parametrize("constrained", [False, True])
@pytest.mark.slow
def test_terms_add_up_to_the_log_odds_or_the_logarithm(constrained):
    for target in ("status", "price"):
        terms = (model := trained(target, constrained)).terms(ROWS)
        total = terms.base_values + terms.values.sum(1)
        if target == "price":
            assert model.network.networks[0].link is not None
            np.testing.assert_allclose(np.exp(total), model.predict(ROWS)[:, 0], rtol=1e-4)
        else:
            np.testing.assert_allclose(
                1 / (1 + np.exp(-total)), model.predict_proba(ROWS)[:, 0], atol=1e-5
            )
        assert abs(model.terms(loans()).values.mean(0)).max() < 0.05


def test_a_columns_own_term_depends_on_that_column_alone():
    model = trained("status")
    first, second = (model.terms(rows) for rows in (ROWS, ROWS.assign(home="own", luck=1.0)))
    same = [
        np.allclose(a, b, atol=1e-5) for a, b in zip(first.values.T, second.values.T, strict=True)
    ]
    assert [n for n, kept in zip(first.feature_names, same, strict=True) if kept] == [
        "income",
        "debt",
        "applied",
    ]


def test_the_effects_are_shapley_values():
    model = trained("status")
    x, start = torch.from_numpy(model.encode(ROWS[:3])), model.held_out.average
    owners, expected = model.network.networks[0].owners, torch.zeros(5, 3, 2)
    for order in permutations(range(5)):
        steps = [
            torch.where(torch.isin(owners, torch.tensor(order[:n])), x, start) for n in range(6)
        ]
        expected[list(order)] += model.apply(torch.cat(steps)).view(6, 3, 2).diff(dim=0) / 120
    found = terms_of(model.network).shapley_values(x, start)
    torch.testing.assert_close(found, expected, atol=1e-4, rtol=0)


@pytest.mark.parametrize("settings", [{}, {"network": MLP}])
@pytest.mark.parametrize("target", ["status", "price"])
def test_the_baseline_is_the_mean_prediction(target, settings):
    model = trained(target, **settings)
    why = model.explain(rows := loans())
    predicted = (model.predict if target == "price" else model.predict_proba)(rows)[:, 0]
    np.testing.assert_allclose(why.base_values + why.values.sum(1), predicted, rtol=1e-4, atol=1e-5)
    assert why.base_values == pytest.approx(predicted.mean(), rel=0.03)


def test_reasons_push_toward_the_decision_that_was_made():
    ROWS.to_csv("new.csv", index=False)
    predict_file(trained("status"), "new.csv", "out.csv", threshold=0.15, explain=3, terms=True)
    out = pd.read_csv("out.csv")
    effects, declined = out.filter(regex="^effect_").to_numpy(), out.prediction == "default"
    assert effects[declined].min() >= 0 >= effects[~declined].max() and 0.2 < declined.mean() < 0.9
    total = effects.sum(1) + out.other_effects + out.baseline
    np.testing.assert_allclose(total, out.probability_default, atol=1e-5)
    odds = np.exp(out.filter(like="term: ").sum(axis=1) + out.terms_baseline)
    np.testing.assert_allclose(odds / (1 + odds), out.probability_default, atol=1e-5)
    with pytest.raises(InputError, match="needs an additive network"):
        predict_file(trained("status", network=MLP), "new.csv", "other.csv", terms=True)


def test_a_bsnns_few_top_units_cannot_die():
    model = trained("status", network=BSNN, ensemble=1)
    network, x = model.network, torch.from_numpy(model.encode(ROWS))
    assert network.backbone[-1].out_features < 16
    network.backbone[-1].bias.data -= 100
    assert (network.top_units(x).std(0) > 0).all()


def test_a_sorted_file_with_a_very_skewed_target():
    a, b = np.random.default_rng(0).normal(size=(2, 4000))
    frame = pd.DataFrame({"a": a, "b": b, "y": np.exp(1.5 * a + b / 2)}).sort_values("a")
    frame.to_csv("table.csv", index=False)
    run = Run(data=TableData(path="table.csv", target="y"), ensemble=1, progress=False)
    model = run.fit(AdditiveNetwork, max_epochs=2)
    assert frame.y.std() > 2 * frame.y.mean() and model.predict(frame).min() > 0
    assert abs(model.terms(frame).values.mean(0)).max() < 0.1
