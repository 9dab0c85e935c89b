"""Small inputs that many tests share."""

import csv
import gzip
import json
import resource
import subprocess
import sys
import time
from datetime import date, timedelta
from pathlib import Path

import numpy as np
import torch
from pytorch_lightning import Callback

from gnn_pl import Rows
from gnn_pl.data.datasets.cifar10 import FILES
from gnn_pl.data.datasets.table import TableData
from gnn_pl.methods.bundles.structure import Bundles, BundleStructure, units_of

ROOT = Path(__file__).parents[1]
FIXTURES = ROOT / "tests" / "fixtures"
RELEASE = FIXTURES / "v1" / "release"


def random_mask(inputs, neurons, outputs, density=0.5, seed=0):
    shape = neurons + outputs, inputs + neurons
    allowed = np.tri(*shape, inputs - 1, dtype=bool)
    return allowed & (np.random.default_rng(seed).random(shape) < density)


def blobs(rows=300, inputs=8, classes=3, seed=0):
    """Column i is raised in the rows of class i. The other columns are noise."""
    y = np.arange(rows) % classes
    x = np.random.default_rng(seed).normal(size=(rows, inputs)).astype(np.float32)
    x[np.arange(rows), y] += 4
    return Rows.from_arrays(x, y)


def random_bundles(inputs=11, outputs=3, sizes=((6, 4, 5, 3), (4, 2, 7, 0)), seed=0):
    """Each layer's size is its bundles, sources, neurons and pools. A pool has two members."""
    random, layers, below, together = np.random.default_rng(seed), [], inputs, 1

    def drawn(rows, size, among):
        return np.sort([random.choice(among, size, replace=False) for _ in range(rows)])

    for bundles, sources, neurons, pools in sizes:
        fields = units_of(drawn(bundles, sources, below), together)
        layers.append(Bundles(fields, neurons, drawn(pools, 2, bundles) if pools else None))
        below, together = pools or bundles, neurons
    return BundleStructure.from_layers(layers, inputs, outputs)


def idx_bytes(array):
    header = bytes([0, 0, 8, array.ndim]) + np.array(array.shape, ">u4").tobytes()
    return gzip.compress(header + array.astype(np.uint8).tobytes())


def write_mnist(folder, train=120, test=20, side=6):
    """A small data set in MNIST's format. Returns its arrays by file name."""
    random, arrays = np.random.default_rng(0), {}
    for part, count in (("train", train), ("t10k", test)):
        arrays[f"{part}-images-idx3-ubyte.gz"] = random.integers(256, size=(count, side, side))
        arrays[f"{part}-labels-idx1-ubyte.gz"] = np.arange(count) % 10
    folder.mkdir(parents=True, exist_ok=True)
    for name, array in arrays.items():
        (folder / name).write_bytes(idx_bytes(array))
    return arrays


def write_cifar(folder, count=10):
    folder.mkdir(parents=True)
    records = np.random.default_rng(0).integers(256, size=(6, count, 3073), dtype=np.uint8)
    records[..., 0] = np.arange(count) % 10
    for name, part in zip(FILES, records, strict=True):
        part.tofile(folder / name)
    return records


def command(name, *arguments):
    return [sys.executable, str(ROOT / f"{name}.py"), *map(str, arguments)]


def run_process(line, check=True, **options):
    """Run a real process, with no terminal. It must succeed, or fail if `check` is false."""
    done = subprocess.run(line, capture_output=True, text=True, stdin=subprocess.DEVNULL, **options)
    assert (done.returncode == 0) == check, done.stdout + done.stderr
    return done


def run_command(name, *arguments, check=True):
    return run_process(command(name, *arguments), check)


def draw_hierarchy(rows, sizes, per_top=None, seed=0):
    """Rows from islands of `sizes`, in shuffled columns. Returns them, and each column's island.

    Runs of `per_top` islands share a latent above them.
    """
    random, count = np.random.default_rng(seed), len(sizes)
    latents = random.random((rows, count)) < random.uniform(0.2, 0.5, count)
    if per_top:
        tops = (random.random((rows, count)) < 0.4)[:, np.arange(count) // per_top]
        latents = tops ^ (random.random((rows, count)) < 0.15)
    islands = random.permutation(np.repeat(np.arange(count), sizes))
    off, on = random.uniform(0.02, 0.1, len(islands)), random.uniform(0.75, 0.95, len(islands))
    return random.random((rows, len(islands))) < np.where(latents[:, islands], on, off), islands


def write_text(folder, rows=120):
    """A small AG News. Each class has words of its own."""
    topics = ("war peace minister vote", "goal match coach league", "stock bank profit market")
    random = np.random.default_rng(0)
    folder.mkdir(parents=True)
    for name, count in (("train.csv", rows), ("test.csv", 30)):
        lines = (
            f'"{i % 3 + 1}","The news","{" ".join(random.choice(topics[i % 3].split(), 3))}"\n'
            for i in range(count)
        )
        (folder / name).write_text("".join(lines))
    (folder / "classes.txt").write_text("World\nSports\nBusiness\n")


def clinic(rows=120, seed=0):
    """A table with one column of each kind, as a list of rows under a header."""
    random, table = np.random.default_rng(seed), []
    for i in range(rows):
        age, dose = int(random.integers(20, 90)), round(float(random.gamma(2, 700)), 2)
        city, smoker = random.choice(["Zürich", "São Paulo", "Oslo"]), random.choice(["yes", "no"])
        visit = date(2023, 1, 1) + timedelta(int(random.integers(600)))
        cells = f"P{i:03}", age, "" if i % 17 == 5 else dose, city, smoker, visit, "A"
        table.append([*map(str, cells), "ill" if age > 55 else "well"])
    return [["patient_id", "age", "dose", "city", "smoker", "visit", "site", "diagnosis"], *table]


def table(**columns):
    return [list(columns), *zip(*columns.values(), strict=True)]


def write_csv(path, rows, encoding="utf-8", **dialect):
    with Path(path).open("w", encoding=encoding, newline="") as file:
        csv.writer(file, **dialect).writerows(rows)
    return Path(path)


def read_csv(path):
    with Path(path).open(encoding="utf-8", newline="") as file:
        return list(csv.DictReader(file))


def table_data(rows, target="diagnosis", **settings):
    path = rows if isinstance(rows, Path) else write_csv("table.csv", rows)
    data = TableData(path=path, target=target, **settings)
    data.setup()
    return data


def stored_weights(path):
    return torch.load(path, weights_only=True)["state_dict"]


def assert_same_run(first, second):
    """The same structure, weights and scores, to the last bit."""
    for name in ("model.ckpt", "last.ckpt"):
        weights = (stored_weights(Path(folder, name)) for folder in (first, second))
        torch.testing.assert_close(*weights, atol=0, rtol=0)
    ours, theirs = (json.loads(Path(f, "metrics.json").read_text()) for f in (first, second))
    assert ours.keys() == theirs.keys()
    assert all(ours[key] == theirs[key] for key in ours if not key.endswith("seconds"))


def wait_for(condition, process):
    while not condition():
        assert process.poll() is None, "The process ended first."
        time.sleep(0.01)


class FillDisk(Callback):
    """From the second epoch on, the system refuses to write more than a megabyte to any file."""

    def on_train_epoch_start(self, trainer, module):
        if trainer.current_epoch:
            resource.setrlimit(resource.RLIMIT_FSIZE, (2**20, resource.RLIM_INFINITY))
