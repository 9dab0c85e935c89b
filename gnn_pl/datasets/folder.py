"""A user's own images, with a folder for each class."""

import logging
from collections import Counter
from dataclasses import dataclass
from pathlib import Path

import numpy as np
import psutil

from gnn_pl.core.errors import InputError, require, require_count, some
from gnn_pl.data.audit import audit
from gnn_pl.data.images import ImageData, image_rows
from gnn_pl.data.rows import Rows
from gnn_pl.preprocessing.pictures import (
    class_number,
    class_of,
    find_images,
    own_size,
    read_images,
    readable,
)

LARGEST = 128
_USUAL, _MOST_KEPT = 32, 64 * 64
_SPLITS = {"train", "training", "test", "testing", "val", "valid", "validation"}
log = logging.getLogger(__name__)


@dataclass(kw_only=True, eq=False)
class ImageFolder(ImageData):
    """Image files, with a subfolder for each class. Damaged ones are named and left out.

    Each is turned as its EXIF data says, laid on white if it is transparent, and scaled to one
    size. They have one channel if all are grey, and otherwise three.

    Args:
        path: The folder of the classes' folders.
        test_path: Test images, laid out likewise. Without it they are split off.
        size: The side, in pixels, to which images are scaled: at most 128. By default it is their
            commonest size if that has at most 64 x 64 pixels, and otherwise 32.
        standardize, shift, flip, train_noise, corruptions: As for `ImageData`.
        data_dir, val_fraction, test_fraction, split_seed: As for `DataModule`.
        batch_size, folds, fold, class_weights: Likewise.

    >>> from PIL import Image
    >>> for number in range(40):
    ...     (folder := Path("shades", "dark" if number < 20 else "light")).mkdir(0o777, True, True)
    ...     Image.new("L", (8, 6), 6 * number).save(folder / f"{number}.png")
    >>> data = ImageFolder(path="shades")
    >>> data.setup()
    >>> data.train.task.outputs, data.train.inputs.image_shape
    (('dark', 'light'), (1, 6, 8))
    """

    path: Path | str | None = None
    test_path: Path | str | None = None
    size: int | None = None
    shift: int = 1
    batch_size: int | None = None

    def __post_init__(self) -> None:
        super().__post_init__()
        rule = "a folder with a subfolder of images for each class"
        require(isinstance(self.path, Path | str), "path", self.path, rule)
        require(isinstance(self.test_path, Path | str | None), "test_path", self.test_path, rule)
        if self.size is not None:
            require_count("size", self.size, least=2)
            require(self.size <= LARGEST, "size", self.size, f"at most {LARGEST}")

    def read(self) -> tuple[Rows, Rows | None]:
        folders = [Path(p).expanduser() for p in (self.path, self.test_path) if p is not None]
        parts = [_labelled(folder) for folder in folders]
        classes = tuple(sorted(set(parts[0].values())))
        _check_classes(classes, folders[0])
        paths = [path for part in parts for path in part]
        y = np.array([class_number(name, classes) for part in parts for name in part.values()])
        shape = 3, *self._size(list(parts[0]))
        # The images are copied as they are split.
        if (needed := 3 * len(paths) * np.prod(shape)) > psutil.virtual_memory().available:
            raise InputError(
                f"{len(paths):,} images need {needed / 1e9:.1f} GB, which is more than is free. "
                "Lower data.size, or use fewer."
            )
        images, faults = read_images(paths, shape)
        self._damaged = [
            readable(f"{p} ({why})") for p, why in zip(paths, faults, strict=True) if why
        ]
        good, training = np.array(faults) == "", np.arange(len(paths)) < len(parts[0])
        if not (good & training).any() or (len(parts) > 1 and not (good & ~training).any()):
            raise InputError(f"No image of a folder can be read: {'; '.join(self._damaged[:5])}.")
        grey = all((image == image[0]).all() for image in images)
        rows = image_rows(images[:, :1] if grey else images, y, classes)
        kind = "grey" if grey else "colour"
        log.info("%d classes, read as %s images of %d x %d.", len(classes), kind, *shape[:0:-1])
        return rows.take(good & training), rows.take(good & ~training) if parts[1:] else None

    def find_warnings(self, train: Rows) -> list[str]:
        damaged = [f"This image cannot be read, and is left out: {why}." for why in self._damaged]
        return damaged + audit(self.train, self.val, self.test, {})

    def suited_batch_size(self) -> int:
        rows = len(self.train)
        return self.batch_size or (32 if rows < 2000 else 128 if rows < 20_000 else 256)

    def _size(self, paths: list[Path]) -> tuple[int, int]:
        if self.size:
            return self.size, self.size
        sizes = Counter(filter(None, map(own_size, paths[:: -(-len(paths) // 50)])))
        height, width = max(sizes, key=sizes.__getitem__, default=(_USUAL, _USUAL))
        return (height, width) if height * width <= _MOST_KEPT else (_USUAL, _USUAL)


def _labelled(folder: Path) -> dict[Path, str]:
    if not folder.is_dir():
        raise InputError(f"{folder} is not a folder. Check data.path and data.test_path.")
    paths = find_images(folder)
    if loose := [path.name for path in paths if path.parent == folder]:
        if len(loose) == len(paths):
            raise InputError(f"{folder} has no subfolders. Put each class's images in its own.")
        log.warning("These are in no class's folder, and are left out: %s.", some(loose, 5))
    return {path: class_of(path, folder) for path in paths if path.parent != folder}


def _check_classes(classes: tuple[str, ...], folder: Path) -> None:
    splits = [name for name in classes if name.lower() in _SPLITS]
    # A class may well be called "train", but not beside one called "test".
    if len(splits) > 1:
        first = next((name for name in splits if name.lower().startswith("train")), splits[0])
        other = next(name for name in splits if name != first)
        raise InputError(
            f"{folder} holds the splits {some(splits)}, which are no classes. Give "
            f"data.path={folder / first} data.test_path={folder / other}."
        )
    if len(classes) < 2:
        raise InputError(
            f"{folder} has images in one subfolder only, {classes[0]}. data.path must be the "
            "folder that holds one for each class."
        )
