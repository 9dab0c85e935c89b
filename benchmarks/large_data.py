"""Peak memory of a whole training command with ten times the images or texts.

python -m benchmarks.large_data --kinds images texts

Each command trains a small network for one epoch on made-up data, with an empty cache, and writes
its report. The figure is the process's peak resident set size. That includes the pages of mapped
files while they are mapped, and not the system's cache of files, which it can drop at any time.
"""

import argparse
import os
import subprocess
import sys
from collections.abc import Iterator
from pathlib import Path
from tempfile import TemporaryDirectory
from zipfile import ZipFile

import numpy as np
from PIL import Image

TRAIN = Path(__file__).parents[1] / "train.py"
BUNDLES = "search=bundles search.connections=20000 mend=false"
SWARM = "search.neurons=16 search.generations=5"
SHAPE, CLASSES, WORDS = (32, 32, 3), 10, 150


def images(count: int) -> Iterator[np.ndarray]:
    """Yield images of noise, in which the position of a bright band gives the class."""
    random = np.random.default_rng(0)
    for number in range(count):
        image = random.integers(128, size=SHAPE, dtype=np.uint8)
        image[3 * (number % CLASSES) :][:3] += 127
        yield image


def texts(count: int) -> Iterator[str]:
    """Yield CSV lines. Words follow Zipf's law, so the vocabulary grows with the count."""
    random = np.random.default_rng(0)
    for number in range(count):
        words = " ".join(f"w{rank}" for rank in random.zipf(1.3, WORDS).tolist())
        yield f"{1 + number % 4},topic{number % 4} {words}\n"


def write_images(folder: Path, count: int) -> str:
    """Write a folder of PNG files, and return the command's arguments."""
    for number, image in enumerate(images(count)):
        (inner := folder / "images" / str(number % CLASSES)).mkdir(parents=True, exist_ok=True)
        Image.fromarray(image).save(inner / f"{number}.png", compress_level=0)
    return f"data=images data.path=images {BUNDLES}"


def write_arrays(folder: Path, count: int) -> str:
    """Write an `.npz` file without holding it in memory, and return the command's arguments."""
    np.savez(folder / "rows.npz", y=np.arange(count) % CLASSES)
    header = {"descr": "|u1", "fortran_order": False, "shape": (count, *SHAPE)}
    with ZipFile(folder / "rows.npz", "a") as file, file.open("x.npy", "w", force_zip64=True) as x:
        np.lib.format.write_array_header_1_0(x, header)
        x.writelines(image.tobytes() for image in images(count))
    return f"data=array data.path=rows.npz {BUNDLES}"


def write_texts(folder: Path, count: int) -> str:
    """Write a text set in the format of AG News, and return the command's arguments."""
    (inner := folder / "ag_news").mkdir()
    with (inner / "train.csv").open("w") as train, (inner / "test.csv").open("w") as test:
        for number, line in enumerate(texts(count)):
            (train if number % 11 else test).write(line)
    return f"data=ag_news {SWARM}"


def write_table(folder: Path, count: int) -> str:
    """Write a table with a column of text, and return the command's arguments."""
    with (folder / "notes.csv").open("w") as file:
        file.write("topic,note\n")
        file.writelines(texts(count))
    return f"data=table data.path=notes.csv data.target=topic data.text=note {SWARM}"


# The writer of each kind of data, and the smaller number of rows.
KINDS = {
    "images": (write_images, 15_000),
    "arrays": (write_arrays, 15_000),
    "texts": (write_texts, 10_000),
    "table": (write_table, 10_000),
}


def measure(folder: Path, arguments: str) -> tuple[float, float]:
    """Run a training, and return its peak memory in GB and its CPU time in seconds."""
    with TemporaryDirectory(dir=folder) as own, (folder / "log").open("w+") as log:
        places = f"data_dir={folder} cache_dir={own}/cache hydra.run.dir={own}/run"
        line = f"{arguments} trainer.max_epochs=1 {places}".split()
        process = subprocess.Popen(
            [sys.executable, TRAIN, *line], cwd=folder, stdout=log, stderr=log
        )
        _, process.returncode, usage = os.wait4(process.pid, 0)
        if process.returncode:
            sys.exit((folder / "log").read_text())
    return usage.ru_maxrss * 1024 / 1e9, usage.ru_utime + usage.ru_stime


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("--kinds", nargs="+", choices=KINDS, default=list(KINDS))
    parser.add_argument(
        "--on-disk", nargs="+", choices=("true", "false"), default=["true", "false"]
    )
    asked = parser.parse_args()
    for kind in asked.kinds:
        write, rows = KINDS[kind]
        with TemporaryDirectory() as first, TemporaryDirectory() as second:
            sizes = {Path(first): rows, Path(second): 10 * rows}
            commands = {folder: write(folder, count) for folder, count in sizes.items()}
            for mode in asked.on_disk:
                (small, _), (large, seconds) = (
                    measure(folder, f"{line} data.on_disk={mode}")
                    for folder, line in commands.items()
                )
                print(
                    f"{kind}, on_disk={mode}: {small:.2f} GB for {rows:,} rows and {large:.2f} GB "
                    f"for ten times as many, ratio {large / small:.2f}, in {seconds:.0f} CPU s",
                    flush=True,
                )
