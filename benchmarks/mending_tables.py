"""Whether a mender helps on tables of measurements.

    python -m benchmarks.mending_tables FOLDER

The folder has <name>_train.csv and <name>_test.csv, each with a column of classes called target.
A standardised logistic regression is trained on clean rows, and tested with and without a mender.
"""

import argparse
from collections.abc import Iterator
from pathlib import Path

import numpy as np
import pandas as pd
from sklearn.linear_model import LogisticRegression
from sklearn.preprocessing import StandardScaler

from gnn_pl import Mender


def spectra(rows: int, random: np.random.Generator) -> tuple[np.ndarray, np.ndarray]:
    """Generate spectra of 600 channels with 20 peaks. The class is the highest of the first 4."""
    heights, centres = random.gamma(4, size=(rows, 20)), np.random.default_rng(0).random(20)
    peaks = np.exp(-(((np.linspace(0, 1, 600) - centres[:, None]) / 0.02) ** 2))
    return heights @ peaks + 0.05 * random.normal(size=(rows, 600)), heights[:, :4].argmax(1)


def tables(folder: Path, names: list[str]) -> Iterator[tuple[str, list[tuple[np.ndarray, ...]]]]:
    """Yield each table's name, with its training and test `(x, y)`."""
    yield "synthetic spectra", [spectra(3000, np.random.default_rng(seed)) for seed in (1, 2)]
    for name in names:
        frames = [pd.read_csv(folder / f"{name}_{part}.csv") for part in ("train", "test")]
        yield name, [(f.select_dtypes("number").to_numpy(), f["target"].to_numpy()) for f in frames]


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("folder", type=Path)
    parser.add_argument("--tables", nargs="+", default=["satellite", "cells", "speech"])
    arguments, results = parser.parse_args(), {}
    for name, ((x, y), (test, y_test)) in tables(arguments.folder, arguments.tables):
        scaler, random = StandardScaler().fit(x), np.random.default_rng(0)
        x, test = scaler.transform(x), scaler.transform(test)
        model, mender = LogisticRegression(max_iter=2000).fit(x, y), Mender().fit(x)
        noise, is_spike = random.normal(size=test.shape), random.random(test.shape) < 0.1
        kinds = {"clean": test, "noise": test + noise, "spikes": test + 5 * noise * is_spike}
        results[f"{name} ({x.shape[1]} columns)"] = {
            (kind, way): 100 * model.score(rows, y_test)
            for kind, noisy in kinds.items()
            for way, rows in (("unmended", noisy), ("mended", mender(noisy)))
        }
    print(pd.DataFrame(results).T.round(1).to_string())


if __name__ == "__main__":
    main()
