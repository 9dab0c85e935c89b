"""Reading images with more than 8 bits a pixel, on one scale for a whole data set."""

import sys
from collections.abc import Callable, Sequence
from pathlib import Path

import numpy as np
from PIL import Image, ImageOps

from gnn_pl.core.privacy import rounded_span

PixelRange = tuple[float, float]  # The values that are read as black, and as white.
_SWAPPED = {"16B": "16L", "16L": "16B", "16N": "16B" if sys.byteorder == "little" else "16L"}


def deep_values(path: Path, open_image: Callable[[Path], Image.Image]) -> np.ndarray | None:
    """Read upright pixels as `(height, width[, 3])`, or return `None` for an 8-bit image."""
    with open_image(path) as image:
        if image.mode[0] in "IF":
            return np.asarray(ImageOps.exif_transpose(image))
        tiles = getattr(image, "tile", [])
        arguments = tiles[0].args if tiles else ""
        layout = str(arguments[0] if isinstance(arguments, tuple) and arguments else arguments)
        if not (image.mode == "RGB" and layout[:4] == "RGB;" and layout[4:] in _SWAPPED):
            return None
        high = np.asarray(ImageOps.exif_transpose(image))
    # Pillow keeps only the high byte of a colour. Told the other byte order, it keeps the low one.
    other = layout[:-3] + _SWAPPED[layout[-3:]]
    with open_image(path) as image:
        image.tile = [  # type: ignore[attr-defined]
            tile._replace(args=other if isinstance(tile.args, str) else (other, *tile.args[1:]))
            for tile in tiles
        ]
        return high.astype(np.uint16) << 8 | np.asarray(ImageOps.exif_transpose(image))


def extremes(values: np.ndarray) -> np.ndarray:
    """Return an image's darkest and brightest values, ignoring 0.1% of the pixels at each end."""
    finite = values[np.isfinite(values)]
    return np.quantile(finite if len(finite) else [0], [0.001, 0.999], method="nearest")


def common_range(image_extremes: Sequence[np.ndarray]) -> PixelRange:
    """Choose one scale from each image's `extremes`. 1% of the images may exceed each end.

    It runs from 0 to a power of two, as a camera's does, unless the values lie far from 0.

    >>> common_range([np.array([3, 200]), np.array([0, 3000])]), common_range([np.array([0, 1.0])])
    ((0.0, 4096.0), (0.0, 1.0))
    """
    lows, highs = np.array(image_extremes, np.float64).T
    low, high = np.quantile(lows, 0.01, method="lower"), np.quantile(highs, 0.99, method="higher")
    if low < high and not 0 <= low <= high / 2:
        low, high = rounded_span(low, high)
        return float(low), float(high)
    return 0.0, float(2 ** np.ceil(np.log2(high))) if high > 0 else 1.0


def as_bytes(values: np.ndarray, scale: PixelRange) -> np.ndarray:
    """Map the values from `scale` to bytes. NaN becomes black."""
    shares = (values.astype(np.float64) - scale[0]) / (scale[1] - scale[0])
    return np.asarray(np.nan_to_num(256 * shares).clip(0, 255).astype(np.uint8))
