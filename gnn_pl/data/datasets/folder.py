"""A user's own images, with a folder for each class."""

import logging
import math
from collections import Counter, defaultdict
from collections.abc import Callable
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

import numpy as np
import psutil

from gnn_pl.core.errors import InputError, require, require_count, short_list
from gnn_pl.core.progress import progress_bar
from gnn_pl.data import disk
from gnn_pl.data.copies import hashes
from gnn_pl.data.disk_cache import cached_matrix, stays_on_disk
from gnn_pl.data.images import ImageData, image_rows
from gnn_pl.data.preprocessing.image_files import (
    class_number,
    class_of,
    find_images,
    image_size,
    pixel_range,
    printable_name,
    read_images,
)
from gnn_pl.data.preprocessing.preprocessor import Preprocessor
from gnn_pl.data.rows import Rows

LARGEST = 128
_DEFAULT_SIDE, _MAX_UNSCALED_PIXELS = 32, 64 * 64
_SPLITS = {
    "train": ("train", "training", "training_set"),
    "val": ("val", "valid", "validation"),
    "test": ("test", "testing", "test_set"),
}
log = logging.getLogger(__name__)


@dataclass(kw_only=True, eq=False)
class ImageFolder(ImageData):
    """Image files, with a subfolder for each class. Damaged files are reported and left out.

    Each image is rotated as its EXIF data says, laid on white if it is transparent, and resized.
    Images of more than 8 bits share one scale of brightness. The images have one channel if all
    are grey, and otherwise three.

    Args:
        path: The folder of the classes' folders, or of `train` and `test` folders that hold them.
        test_path: Test images, laid out likewise. Without it they are split off.
        size: The side, in pixels, to which images are scaled: at most 128. By default it is their
            commonest size if that has at most 64 x 64 pixels, and otherwise 32.
        on_disk: Keep the decoded images in a file, and read a batch at a time. By default this
            is done if they take more than 256 MB.
        cache_dir: Where that file is kept for later runs. Without it, the file is temporary.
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
    on_disk: bool | None = None
    cache_dir: Path | str | None = None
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
        given = [Path(p).expanduser() for p in (self.path, self.test_path) if p is not None]
        training, testing = _splits(given[0])
        parts = [
            {path: name for folder in training for path, name in _classes_of_images(folder).items()}
        ]
        parts += map(_classes_of_images, given[1:] or testing)
        classes = tuple(sorted(set(parts[0].values())))
        if len(classes) < 2:
            raise InputError(
                f"{training[0]} has images in one subfolder only, {classes[0]}. data.path must be "
                "the folder that holds one for each class."
            )
        paths = [path for part in parts for path in part]
        y = np.array([class_number(name, classes) for part in parts for name in part.values()])
        shape = 3, *self._size(list(parts[0]))
        images, faults = self._read_images(paths, len(parts[0]), shape)
        self._files = np.array([printable_name(str(path)) for path in paths], object)
        self._damaged = [
            printable_name(f"{p} ({why})") for p, why in zip(paths, faults, strict=True) if why
        ]
        good, trains = np.array([not why for why in faults]), np.arange(len(paths)) < len(parts[0])
        if not (good & trains).any() or (len(parts) > 1 and not (good & ~trains).any()):
            raise InputError(f"No image of a folder can be read: {'; '.join(self._damaged[:5])}.")
        planes = (block.reshape(len(block), 3, -1) for block in disk.row_blocks(images))
        if grey := all((image == image[0]).all() for block in planes for image in block):
            images = disk.map_blocks(images, lambda block: block[:, : block.shape[1] // 3])
        rows = image_rows(images, y, classes, (1 if grey else 3, *shape[1:]))
        rows = replace(rows, lines=np.arange(len(rows)))
        kind = "grey" if grey else "colour"
        log.info("%d classes, read as %s images of %d x %d.", len(classes), kind, *shape[:0:-1])
        return rows.subset(good & trains), rows.subset(good & ~trains) if parts[1:] else None

    def _read_images(
        self, paths: list[Path], training: int, shape: tuple[int, int, int]
    ) -> tuple[Any, list[str]]:
        """Return `(images, pixels)`, and why each file could not be read, or an empty string.

        Args:
            training: How many of the paths, from the first, are training images.
        """

        def decode(append: Callable[[np.ndarray], None], step: int) -> dict[str, Any]:
            scale, faults = None, []
            if self.rules.shares_pixel_scale:
                scale = pixel_range(paths[:training]) or pixel_range(paths[training:])
            with progress_bar("Decoding", len(paths), unit="image", delay=3) as bar:
                for top in range(0, len(paths), step):
                    images, found = read_images(paths[top : top + step], shape, scale)
                    append(images.reshape(len(images), -1))
                    faults += found
                    bar.update(len(images))
            return {"faults": faults, "pixel_range": scale}

        if stays_on_disk(self.on_disk, size := len(paths) * math.prod(shape)):
            folders = [Path(p).expanduser().absolute() for p in (self.path, self.test_path) if p]
            settings, step = (folders, shape, self.rules), disk.BLOCK_BYTES // math.prod(shape) + 1
            images, kept = cached_matrix(
                self.cache_dir, paths, settings, lambda writer: decode(writer.append, step)
            )
        elif 3 * size > psutil.virtual_memory().available:  # Splitting copies the images.
            raise InputError(
                f"{len(paths):,} images need {3 * size / 1e9:.1f} GB, which is more than is free. "
                "Set data.on_disk=true, or lower data.size."
            )
        else:
            blocks: list[Any] = []
            kept, images = decode(blocks.append, len(paths)), blocks[0]
        self._pixel_range = kept["pixel_range"] and tuple(kept["pixel_range"])
        return images, kept["faults"]

    def find_warnings(self, train: Rows) -> list[str]:
        damaged = [f"This image cannot be read, and is left out: {why}." for why in self._damaged]
        whole = self.train.joined(self.val).joined(self.test)
        _, keys, counts = np.unique(hashes(whole.x), return_inverse=True, return_counts=True)
        equal = defaultdict(list)
        for row in np.flatnonzero(counts[keys] > 1):
            equal[keys[row]].append(np.asarray(whole.lines)[row])
        repeated = [self._files[sorted(lines)] for lines in equal.values()]
        if not repeated:
            return damaged
        examples = "; ".join(" = ".join(files[:3]) for files in repeated[:5])
        copies = sum(map(len, repeated)) - len(repeated)
        return [*damaged, f"{copies:,} images repeat another, such as {examples}."]

    def fit_preprocessor(self, train: Rows) -> Preprocessor:
        return replace(super().fit_preprocessor(train), pixel_range=self._pixel_range)

    def row_names(self, rows: Rows) -> dict[str, Any]:
        return {"file": self._files[rows.lines]}

    @property
    def has_baselines(self) -> bool:
        return True

    def training_batch_size(self) -> int:
        rows = len(self.train)
        return self.batch_size or (32 if rows < 2000 else 128 if rows < 20_000 else 256)

    def _size(self, paths: list[Path]) -> tuple[int, int]:
        if self.size:
            return self.size, self.size
        sizes = Counter(filter(None, map(image_size, paths[:: -(-len(paths) // 50)])))
        height, width = max(sizes, key=sizes.__getitem__, default=(_DEFAULT_SIDE, _DEFAULT_SIDE))
        return (
            (height, width)
            if height * width <= _MAX_UNSCALED_PIXELS
            else (_DEFAULT_SIDE, _DEFAULT_SIDE)
        )


def _classes_of_images(folder: Path) -> dict[Path, str]:
    if not folder.is_dir():
        raise InputError(f"{folder} is not a folder. Check data.path and data.test_path.")
    paths = find_images(folder)
    if loose := [path.name for path in paths if path.parent == folder]:
        if len(loose) == len(paths):
            raise InputError(f"{folder} has no subfolders. Put each class's images in its own.")
        log.warning("These are in no class's folder, and are left out: %s.", short_list(loose, 5))
    return {path: class_of(path, folder) for path in paths if path.parent != folder}


def _splits(folder: Path) -> tuple[list[Path], list[Path]]:
    """Return the folders of training images and of test images, which hold the class folders."""
    inner = sorted(folder.iterdir()) if folder.is_dir() else []
    found = {role: [p for p in inner if p.name.lower() in names] for role, names in _SPLITS.items()}
    # A class may well be called "train", but not beside one called "test".
    if sum(map(bool, found.values())) < 2:
        return [folder], []
    if not found["train"]:
        raise InputError(f"{folder} holds test and validation images, but no folder called train.")
    # Competitions give their test images no classes.
    test, val = (
        [p for p in found[r] if any(map(Path.is_dir, p.iterdir()))] for r in ("test", "val")
    )
    training, testing = (found["train"] + val, test[:1]) if test else (found["train"], val[:1])
    names = [
        short_list([path.name for path in paths]) or "a share" for paths in (training, testing)
    ]
    log.info("In %s, the images in %s are for training, and %s for testing.", folder, *names)
    return training, testing
