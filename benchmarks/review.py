"""The additive network's constraints and intervals, against LightGBM's and MAPIE's.

    python -m benchmarks.review FOLDER

The folder is as for `benchmarks.tables`. The monotonic constraints below follow common sense.
"""

import argparse
import logging
import warnings
from functools import partial
from pathlib import Path

import lightgbm
import numpy as np
import pandas as pd
from mapie.regression import ConformalizedQuantileRegressor

from benchmarks.tables import Table, boosting, predict_test_rows, train_model
from gnn_pl import AdditiveNetwork, evaluate_file

LEVEL = 0.9
# For two classes, a sign applies to the second in alphabetical order, as LightGBM's does.
SIGNS = {
    "ames": {
        "Gr_Liv_Area": 1,
        "Lot_Area": 1,
        "Total_Bsmt_SF": 1,
        "Garage_Area": 1,
        "Year_Built": 1,
    },
    "churn": {"number_customer_service_calls": 1, "total_intl_charge": 1, "total_intl_minutes": 1},
    "concrete": {"cement": 1, "blast_furnace_slag": 1, "age": 1, "water": -1},
    "credit": {"Income": 1, "Assets": 1, "Seniority": 1, "Expenses": -1, "Debt": -1, "Amount": -1},
    "deliveries": {"distance": 1} | {f"item_{number:02}": 1 for number in range(1, 28)},
    "diamonds": {"carat": 1, "x": 1, "y": 1, "z": 1},
}


def check_constraints(table: Table, signs: dict[str, int]) -> dict[str, float]:
    """Return a monotonic model's loss over LightGBM's, and the rows that break a constraint."""
    positive = None if table.numeric else table.classes[1]
    model = train_model(table, partial(AdditiveNetwork, monotone=signs, positive=positive))
    peer = boosting(table, monotone_constraints=[signs.get(name, 0) for name in table.x])
    predict, broken = model.predict if table.numeric else model.predict_proba, set()
    column = 0 if table.numeric else model.task.outputs.index(positive)
    before = predict(table.test)[:, column]
    for name, sign in signs.items():
        for deviations in (-1000, -1, -0.1, 0.1, 1, 1000):
            moved = table.test.assign(**{name: table.test[name] + deviations * table.x[name].std()})
            change = (predict(moved)[:, column] - before) * sign * np.sign(deviations)
            broken.update(np.flatnonzero(change < -1e-6 * abs(before).max()))
    ratio = table.loss(predict_test_rows(model, table)) / table.loss(peer)
    return {"loss over LightGBM's": ratio, "rows that break a constraint": len(broken)}


def quantile_intervals(table: Table) -> np.ndarray:
    """Return MAPIE's conformalised quantile intervals, from LightGBM with early stopping."""
    (val, train), models = table.split(0), []
    x = pd.concat([table.x, table.x_test]).apply(
        lambda c: c.cat.codes if c.dtype == "category" else c
    )
    levels = [i for i, kind in enumerate(table.x.dtypes) if kind == "category"]
    x, x_test = np.split(x.to_numpy(float), [len(table.x)])
    for share in ((1 - LEVEL) / 2, (1 + LEVEL) / 2, 0.5):
        settings = {"learning_rate": 0.04, "colsample_bytree": 0.7, "verbose": -1, "n_jobs": 1}
        model = lightgbm.LGBMRegressor(
            objective="quantile", alpha=share, n_estimators=5000, **settings
        )
        stop = lightgbm.early_stopping(50, verbose=False)
        held_out = [(x[val], table.y[val])]
        models.append(
            model.fit(
                x[train],
                table.y[train],
                eval_set=held_out,
                callbacks=[stop],
                categorical_feature=levels,
            )
        )
    peer = ConformalizedQuantileRegressor(models, confidence_level=LEVEL, prefit=True)
    return peer.conformalize(x[val], table.y[val]).predict_interval(x_test)[1][..., 0]


def check_intervals(table: Table) -> dict[str, float]:
    """Return the coverage of the model's intervals, with their width or its calibration error."""
    model = train_model(table)
    if not table.numeric:
        scores = evaluate_file(model, table.paths[1], interval=LEVEL)
        return {"coverage": 100 * scores["coverage"], "calibration": scores["calibration_error"]}
    ours, mapie = model.interval(table.test, LEVEL)[:, 0], quantile_intervals(table)
    covered, mapie_covered = (
        (b[:, 0] <= table.y_test) & (table.y_test <= b[:, 1]) for b in (ours, mapie)
    )
    parts = np.array_split(model.predict(table.test)[:, 0].argsort(), 5)
    return {f"fifth {n}": 100 * covered[rows].mean() for n, rows in enumerate(parts, 1)} | {
        "coverage": 100 * covered.mean(),
        "MAPIE's": 100 * mapie_covered.mean(),
        "width over MAPIE's": np.diff(ours).mean() / np.diff(mapie).mean(),
    }


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("folder", type=Path)
    folder = parser.parse_args().folder
    logging.disable(logging.WARNING)
    warnings.simplefilter("ignore")
    names = sorted(path.name.removesuffix("_train.csv") for path in folder.glob("*_train.csv"))
    found = {name: check_intervals(Table(folder, name)) for name in names}
    print(pd.DataFrame(found).T.round(3).to_string(na_rep=""), flush=True)
    found = {
        name: check_constraints(Table(folder, name), SIGNS[name]) for name in names if name in SIGNS
    }
    print((frame := pd.DataFrame(found).T).round(3).to_string())
    print(f"The geometric mean of the ratios is {np.exp(np.log(frame.iloc[:, 0]).mean()):.3f}.")


if __name__ == "__main__":
    main()
