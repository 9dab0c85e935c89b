"""CIFAR-10."""

from dataclasses import dataclass
from pathlib import Path

import numpy as np

from gnn_pl.core.errors import InputError
from gnn_pl.data.datasets.download import DOWNLOAD_AGAIN, download_members
from gnn_pl.data.images import ImageData, image_rows
from gnn_pl.data.rows import Rows

URL = "https://www.cs.toronto.edu/~kriz/cifar-10-binary.tar.gz"
CHECKSUM = "c4a38c50a1bc5f3a1c5537f2155ab9d68f9f25eb1ed8d9ddda3db29a59bca1dd"
FILES = (*(f"data_batch_{i}.bin" for i in range(1, 6)), "test_batch.bin")
CLASSES = ("airplane", "automobile", "bird", "cat", "deer", "dog", "frog", "horse", "ship", "truck")
RECORD = 1 + 3 * 32 * 32


@dataclass(kw_only=True, eq=False)
class Cifar10(ImageData):
    """Small colour photographs, from the binary version's files in `data_dir/cifar10`.

    Args:
        standardize, shift, flip, train_noise, corruptions: As for `ImageData`.
        data_dir, val_fraction, test_fraction, split_seed: As for `DataModule`.
        batch_size, folds, fold, class_weights: Likewise.

    >>> data = Cifar10(data_dir="sets", shift=4)  # `setup()` downloads what is missing.
    >>> data.folder("cifar10").as_posix()
    'sets/cifar10'
    """

    shift: int = 2
    flip: bool = True

    def read(self) -> tuple[Rows, Rows]:
        folder = self.folder("cifar10")
        download_members(folder, FILES, URL, CHECKSUM)
        parts = [_read_records(folder / name) for name in FILES]
        # The format has no header: a file cut between records shows only beside the others.
        full = max(map(len, parts[:-1]))
        for name, part in zip(FILES, parts, strict=True):
            if len(part) < full and (name != FILES[-1] or full == 10_000):
                raise InputError(
                    f"{folder / name} is cut off at {len(part)} of {full} images. {DOWNLOAD_AGAIN}"
                )
        return _rows(np.concatenate(parts[:-1])), _rows(parts[-1])


def _read_records(path: Path) -> np.ndarray:
    content = np.fromfile(path, np.uint8)
    if not content.size or content.size % RECORD:
        raise InputError(
            f"{path} is cut off, or is not in CIFAR-10's binary format. {DOWNLOAD_AGAIN}"
        )
    records = content.reshape(-1, RECORD)
    if records[:, 0].max() >= len(CLASSES):
        raise InputError(
            f"{path} holds the label {records[:, 0].max()}, not 0 to 9. {DOWNLOAD_AGAIN}"
        )
    return records


def _rows(records: np.ndarray) -> Rows:
    return image_rows(records[:, 1:].reshape(-1, 3, 32, 32), records[:, 0], CLASSES)
