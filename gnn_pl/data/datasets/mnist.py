"""MNIST, and MNIST on a background of noise."""

import gzip
import math
import zlib
from dataclasses import dataclass, field, replace
from pathlib import Path

import numpy as np

from gnn_pl.core.errors import InputError
from gnn_pl.core.inputs import numbered
from gnn_pl.data.batches import Batches
from gnn_pl.data.corruptions import CORRUPTION_SEED
from gnn_pl.data.datasets.download import DOWNLOAD_AGAIN, download
from gnn_pl.data.images import ImageData, image_rows
from gnn_pl.data.module import EVALUATION_BATCH
from gnn_pl.data.rows import Rows

MIRRORS = (
    "https://ossci-datasets.s3.amazonaws.com/mnist/",
    "https://storage.googleapis.com/cvdf-datasets/mnist/",
)
CHECKSUMS = {
    "train-images": "440fcabf73cc546fa21475e81ea370265605f56be210a4024d2ca8f203523609",
    "train-labels": "3552534a0a558bbed6aed32b30c495cca23d567ec52cac8be1a0730e8010255c",
    "t10k-images": "8d422c7b0a1c1c79245a5bcf07fe86e33eeafee792b84584aec276f5a2dbc4e6",
    "t10k-labels": "f7ae60f92e00ec6debd23a6088c31dbd2371eca3ffa0defaefb259924204aec6",
}


@dataclass(kw_only=True, eq=False)
class Mnist(ImageData):
    """Handwritten digits, from four IDX files in `data_dir/mnist`.

    Args:
        standardize, shift, flip, train_noise, corruptions: As for `ImageData`.
        data_dir, val_fraction, test_fraction, split_seed: As for `DataModule`.
        batch_size, folds, fold, class_weights: Likewise.

    >>> data = Mnist(data_dir="sets", shift=2)  # `setup()` downloads what is missing.
    >>> data.folder("mnist").as_posix()
    'sets/mnist'
    """

    shift: int = 1

    def read(self) -> tuple[Rows, Rows]:
        train, test = self._read_part("train"), self._read_part("t10k")
        if train.inputs != test.inputs:
            raise InputError(
                f"The training and test images in {self.folder('mnist')} differ in size. "
                + DOWNLOAD_AGAIN
            )
        return train, test

    def _read_part(self, part: str) -> Rows:
        names = f"{part}-images-idx3-ubyte.gz", f"{part}-labels-idx1-ubyte.gz"
        paths = [
            download(self.folder("mnist") / name, MIRRORS, CHECKSUMS[name.partition("-idx")[0]])
            for name in names
        ]
        images, labels = read_idx(paths[0], dimensions=3), read_idx(paths[1], dimensions=1)
        if len(images) != len(labels):
            raise InputError(
                f"{paths[1]} has {len(labels)} labels, but {names[0]} has {len(images)} images. "
                + DOWNLOAD_AGAIN
            )
        if labels.max() > 9:
            raise InputError(
                f"{paths[1]} holds the label {labels.max()}, not 0 to 9. {DOWNLOAD_AGAIN}"
            )
        return image_rows(images[:, None], labels, numbered("", 10))


@dataclass(kw_only=True, eq=False)
class MnistBgRand(Mnist):
    """12,000 training and 50,000 other MNIST images, on uniform noise.

    It imitates the set of Larochelle et al. (2007), and is not that set.

    Args:
        standardize, shift, flip, train_noise, corruptions: As for `ImageData`.
        data_dir, val_fraction, test_fraction, split_seed: As for `DataModule`.
        batch_size, folds, fold, class_weights: Likewise.

    >>> data = MnistBgRand(data_dir="sets")  # `setup()` downloads what is missing.
    >>> data.folder("mnist").as_posix()
    'sets/mnist'
    """

    corruptions: dict[str, float | None] = field(default_factory=dict)

    def read(self) -> tuple[Rows, Rows]:
        first, second = super().read()
        clean = replace(first, x=np.r_[first.x, second.x], y=np.r_[first.y, second.y])
        random = np.random.default_rng(CORRUPTION_SEED)
        order = random.permutation(len(clean))
        cut = len(clean) * 12 // 70
        train, test = clean.take(order[:cut]), clean.take(order[cut : len(clean) * 62 // 70])
        self._clean = {"val": self.split_rows(train, "val_fraction")[1], "test": test}
        train, test = (
            replace(rows, x=np.maximum(rows.x, random.integers(256, size=rows.x.shape, dtype="u1")))
            for rows in (train, test)
        )
        return train, test

    def variants(self, split: str) -> dict[str, Batches]:
        clean = Batches(self._clean[split], self.preprocessor.scaling, EVALUATION_BATCH)
        return {"no_background": clean} | super().variants(split)


def read_idx(path: Path, dimensions: int) -> np.ndarray:
    """Read a gzipped IDX file of bytes."""
    try:
        content = gzip.decompress(path.read_bytes())
    except (gzip.BadGzipFile, EOFError, zlib.error) as error:
        raise InputError(f"{path} is cut off, or is not a gzip file. {DOWNLOAD_AGAIN}") from error
    start = 4 + 4 * dimensions
    if len(content) <= start or content[:4] != bytes([0, 0, 8, dimensions]):
        holds = "labels" if dimensions == 1 else "images"
        raise InputError(f"{path} is not an IDX file of {holds}. {DOWNLOAD_AGAIN}")
    shape = np.frombuffer(content, ">u4", dimensions, offset=4).tolist()
    if len(content) - start != math.prod(shape):
        raise InputError(
            f"{path} holds {len(content) - start:,} values, but its header promises "
            f"{math.prod(shape):,}. {DOWNLOAD_AGAIN}"
        )
    return np.frombuffer(content, np.uint8, offset=start).reshape(shape)
