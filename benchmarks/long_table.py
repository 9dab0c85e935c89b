"""Time and peak memory to train on, and to predict, a table that is too long for memory.

python -m benchmarks.long_table --rows 20000000 --suffix parquet
"""

import argparse
from pathlib import Path
from tempfile import TemporaryDirectory

import numpy as np
import pyarrow as pa

from benchmarks.timing import in_new_process, peak_gb, seconds
from gnn_pl import AdditiveNetwork, Run, TableData, load_model, predict_file
from gnn_pl.data.io.writing import write_table

BLOCK = 100_000


def block(seed: int) -> pa.Table:
    """Generate rows of 18 numbers and two categories. The best possible R² is 0.8."""
    random = np.random.default_rng(seed)
    x, shop = random.normal(size=(18, BLOCK)).round(3), random.integers(4, size=BLOCK)
    y = x[0] * x[1] + x[2] * (2 * (shop < 2) - 1) + x[3] + x[4] + random.normal(size=BLOCK)
    labels = {"shop": np.array([*"abcd"])[shop], "size": random.choice(["big", "small"], BLOCK)}
    return pa.table({f"x{i}": values for i, values in enumerate(x)} | labels | {"y": y.round(3)})


def train(path: Path) -> str:
    """Train on the table, and describe the time, the memory and the score."""
    run = Run(
        data=TableData(path=path, target="y", cache_dir=path.parent), folder=path.parent / "run"
    )
    scores: dict[str, float] = {}
    taken = seconds(lambda: scores.update(run.train(AdditiveNetwork)))
    return f"Training: {taken:.0f} s and {peak_gb():.2f} GB, to an R² of {scores['test/r2']:.3f}"


def predict(path: Path) -> str:
    """Predict the table, and describe the time and the memory."""
    model = load_model(path.parent / "run")
    taken = seconds(lambda: predict_file(model, path, path.parent / "out.parquet"))
    return f"Predicting: {taken:.0f} s and {peak_gb():.2f} GB"


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("--rows", type=int, default=20_000_000)
    parser.add_argument("--suffix", choices=("parquet", "csv"), default="parquet")
    arguments = parser.parse_args()
    with TemporaryDirectory() as folder:
        table = Path(folder, f"long.{arguments.suffix}")
        write_table(table, map(block, range(arguments.rows // BLOCK)))
        for stage in (train, predict):
            print(in_new_process(stage, table), flush=True)
