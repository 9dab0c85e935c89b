"""Finding image files in a folder, and reading them as bytes of one size."""

import logging
import os
import unicodedata
from collections.abc import Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from itertools import islice
from pathlib import Path

import numpy as np
from PIL import Image, ImageOps

from gnn_pl.core.errors import InputError, short_list, suggestion
from gnn_pl.data.preprocessing import bit_depth
from gnn_pl.data.preprocessing.bit_depth import PixelRange

_SUFFIXES = {".jpg", ".jpeg", ".jfif", ".png", ".bmp", ".gif", ".tif", ".tiff", ".webp", ".avif"}
_SUFFIXES |= {".pbm", ".pgm", ".ppm"}
_DEEP_SUFFIXES = {".png", ".tif", ".tiff", ".pgm"}
# Pillow detects the format by content, and would start another program for some others.
_FORMATS = "JPEG", "PNG", "BMP", "GIF", "TIFF", "WEBP", "PPM", "AVIF"
log = logging.getLogger(__name__)


def is_image(path: Path) -> bool:
    """Tell whether a file has the suffix of a supported image format."""
    return path.suffix.lower() in _SUFFIXES


def find_images(folder: Path) -> list[Path]:
    """List all images below `folder` in sorted order, skipping hidden files and folders."""
    found: list[Path] = []
    for parent, folders, names in os.walk(folder, onerror=_raise_unreadable, followlinks=True):
        above = {p.resolve() for p in (Path(parent), *Path(parent).parents)}  # A link may loop.
        visible = filter(_is_visible, folders)
        folders[:] = [f for f in visible if Path(parent, f).resolve() not in above]
        found += [Path(parent, name) for name in names if _is_visible(name)]
    if stray := sorted(str(path.relative_to(folder)) for path in found if not is_image(path)):
        log.warning("In %s, these are not read as images: %s.", folder, short_list(stray, 5))
    if not (images := sorted(filter(is_image, found))):
        suffixes = ", ".join(sorted(_SUFFIXES))
        raise InputError(f"{folder} holds no image. These are read: {suffixes}.")
    return images


def class_of(path: Path, folder: Path) -> str:
    """Return the name of the image's subfolder, with accents composed, which macOS separates."""
    return unicodedata.normalize("NFC", printable_name(path.relative_to(folder).parts[0]))


def class_number(name: str, classes: Sequence[str]) -> int:
    """Return a class's index, ignoring letter case if no name matches exactly."""
    matches = [name] if name in classes else [c for c in classes if c.casefold() == name.casefold()]
    if len(matches) != 1:
        raise InputError(f'No training images are of class "{name}". {suggestion(name, classes)}')
    return classes.index(matches[0])


def printable_name(name: str) -> str:
    """Escape the bytes of a file name that are not valid UTF-8."""
    return os.fsencode(name).decode(errors="backslashreplace")


def pixel_range(paths: Sequence[Path]) -> PixelRange | None:
    """Choose one scale for the images with more than 8 bits a pixel, or `None` without any."""

    def of_image(path: Path) -> np.ndarray | None:
        with suppress(Exception):  # `read_images` reports the error.
            if (values := bit_depth.deep_values(path, _opened)) is not None:
                return bit_depth.extremes(values)
        return None

    may_be_deep = (path for path in paths if path.suffix.lower() in _DEEP_SUFFIXES)
    ranges: list[np.ndarray] = []
    with ThreadPoolExecutor(os.cpu_count()) as pool:
        while chunk := list(islice(may_be_deep, 1024)):  # Each waiting task takes memory.
            ranges += (found for found in pool.map(of_image, chunk) if found is not None)
    return bit_depth.common_range(ranges) if ranges else None


def read_images(
    paths: Sequence[Path], shape: Sequence[int], scale: PixelRange | None = None
) -> tuple[np.ndarray, list[str]]:
    """Return `(images, *shape)` of bytes, and each image's error message or an empty string.

    Args:
        shape: `(channels, height, width)`, with 1 channel for grey or 3 for colour.
        scale: For images of more than 8 bits. Without it, they are read by their high byte.
    """
    images = np.zeros((len(paths), *shape), np.uint8)

    def read(row: int) -> str:
        try:
            images[row] = _pixels(paths[row], scale, *shape)
        except Exception as error:  # A corrupt file can make a decoder raise any exception.
            unknown = isinstance(error, Image.UnidentifiedImageError)
            return "it is not an image" if unknown else str(error).strip(" .") or "it is damaged"
        return ""

    with ThreadPoolExecutor(os.cpu_count()) as pool:
        return images, list(pool.map(read, range(len(paths))))


def image_size(path: Path) -> tuple[int, int] | None:
    """Return an upright image's height and width, or `None` if it cannot be read."""
    try:
        with _opened(path) as image:
            return ImageOps.exif_transpose(image).size[::-1]
    except Exception:  # `read_images` reports the error.
        return None


def _opened(path: Path) -> Image.Image:
    Image.init()
    return Image.open(path, formats=[name for name in _FORMATS if name in Image.OPEN])


def _pixels(
    path: Path, scale: PixelRange | None, channels: int, height: int, width: int
) -> np.ndarray:
    if scale and (deep := bit_depth.deep_values(path, _opened)) is not None:
        image = Image.fromarray(bit_depth.as_bytes(deep, scale))
    else:
        with _opened(path) as file:
            file.draft(None, (4 * max(height, width),) * 2)  # Decode a JPEG at a smaller size.
            image = ImageOps.exif_transpose(file)
    if image.mode[0] in "IF":  # Pillow would clip these at 255.
        values = np.asarray(image)
        if image.mode == "F" or not 0 <= values.min() <= values.max() < 2**16:
            raise ValueError("it has more than 16 bits a pixel")
        image = Image.fromarray((values >> 8).astype(np.uint8))
    if image.has_transparency_data:
        image = Image.alpha_composite(Image.new("RGBA", image.size, "white"), image.convert("RGBA"))
    image = image.convert("RGB").resize((width, height), Image.Resampling.BILINEAR)
    if channels == 1:
        return np.asarray(image.convert("L"))[None]
    return np.asarray(image).transpose(2, 0, 1)


def _is_visible(name: str) -> bool:
    return not name.startswith(".") and name.lower() not in ("__macosx", "thumbs.db", "desktop.ini")


def _raise_unreadable(error: OSError) -> None:
    raise InputError(f"{error.filename} cannot be read ({error.strerror}).") from error
