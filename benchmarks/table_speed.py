"""How reading and predicting grow with the rows, and how long one row takes."""

from functools import partial
from pathlib import Path
from tempfile import TemporaryDirectory

import numpy as np
import pandas as pd

from benchmarks.timing import compare, in_new_process, peak_gb, race, seconds
from gnn_pl import EDPM, MSBPSO, GroupNetwork, Run, load_model, predict_file
from gnn_pl.data.datasets.table import TableData
from gnn_pl.data.io.cells import Cells

SIZES = 100_000, 1_000_000


def write(path: Path, rows: int) -> pd.DataFrame:
    """Write a table: an id, 16 numbers with missing values, two categories, a date, a target."""
    random = np.random.default_rng(0)
    x = random.normal(size=(rows, 16)).round(4)
    frame = pd.DataFrame(np.where(random.random(x.shape) < 0.02, np.nan, x)).add_prefix("x")
    frame.insert(0, "id", np.arange(rows))
    frame["color"] = random.choice(["red", "green", "blue"], rows)
    frame["shop"] = random.choice([f"shop {letter}" for letter in "abcdefghij"], rows)
    frame["day"] = np.datetime64("2020-01-01") + random.integers(2000, size=rows)
    frame["y"] = x[:, :4].sum(1) > 0
    frame.to_csv(path, index=False)
    return frame


def predict(folder: Path, path: Path) -> tuple[float, float]:
    """Return the seconds to predict a file, and the peak memory in GB."""
    model = load_model(folder)
    predict_file(model, folder / "small.csv", folder / "out.csv")  # Loads the compiled kernels.
    return seconds(lambda: predict_file(model, path, folder / "out.csv")), peak_gb()


def main() -> None:
    with TemporaryDirectory() as name:
        folder, reading, predicting = Path(name), [], []
        row = write(folder / "small.csv", 2000).dropna().head(1).to_dict("records")
        data = TableData(path=folder / "small.csv", target="y")
        Run(data=data, search=MSBPSO(), folder=folder, report=False).train(GroupNetwork, EDPM())
        for rows in SIZES:
            write(path := folder / "large.csv", rows)
            reading.append(seconds(TableData(path=path, target="y").setup))
            predicting.append(in_new_process(predict, folder, path))
        (small, small_gb), (large, large_gb) = predicting
        compare("Reading and encoding: 1,000,000 rows over 100,000", reading[1], reading[0])
        compare("Predicting, file to file: 1,000,000 rows over 100,000", large, small)
        read = partial(pd.read_csv, path)
        times = race(lambda: TableData(path=path, target="y").setup(), read, rounds=5)
        compare("Reading and encoding 1,000,000 rows over pandas.read_csv", *times)
        print(f"Predicting's peak memory: {small_gb:.2f} GB and {large_gb:.2f} GB")
        model = load_model(folder)
        x = model.preprocessor.from_cells(Cells.of(row))[0]
        times = race(lambda: model.predict(row), lambda: model.apply(x), calls=20)
        compare("One row, from a dictionary to its label, over the network alone", *times)


if __name__ == "__main__":
    main()
