"""Finding image files in a folder, and reading them as bytes of one size."""

import logging
import os
import unicodedata
from collections.abc import Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from pathlib import Path

import numpy as np
from PIL import Image, ImageOps

from gnn_pl.core.errors import InputError, short_list, suggestion
from gnn_pl.data.preprocessing.bit_depth import (
    PixelRange,
    as_bytes,
    common_range,
    deep_values,
    extremes,
)

_SUFFIXES = {".jpg", ".jpeg", ".jfif", ".png", ".bmp", ".gif", ".tif", ".tiff", ".webp", ".avif"}
_SUFFIXES |= {".pbm", ".pgm", ".ppm"}
_DEEP_SUFFIXES = {".png", ".tif", ".tiff", ".pgm"}
# Pillow goes by a file's content, and for some other formats would start another program.
_FORMATS = "JPEG", "PNG", "BMP", "GIF", "TIFF", "WEBP", "PPM", "AVIF"
log = logging.getLogger(__name__)


def is_image(path: Path) -> bool:
    return path.suffix.lower() in _SUFFIXES


def find_images(folder: Path) -> list[Path]:
    """All beneath `folder`, in order of their names. Hidden files and folders are passed over."""
    found: list[Path] = []
    for parent, folders, names in os.walk(folder, onerror=_refuse, followlinks=True):
        above = {p.resolve() for p in (Path(parent), *Path(parent).parents)}  # A link may loop.
        folders[:] = [f for f in folders if _shown(f) and Path(parent, f).resolve() not in above]
        found += [Path(parent, name) for name in names if _shown(name)]
    if stray := sorted(str(path.relative_to(folder)) for path in found if not is_image(path)):
        log.warning("In %s, these are not read as images: %s.", folder, short_list(stray, 5))
    if not (images := sorted(filter(is_image, found))):
        raise InputError(
            f"{folder} holds no image. These are read: {', '.join(sorted(_SUFFIXES))}."
        )
    return images


def class_of(path: Path, folder: Path) -> str:
    """The name of the subfolder that it is in. macOS stores an accent apart from its letter."""
    return unicodedata.normalize("NFC", printable_name(path.relative_to(folder).parts[0]))


def class_number(name: str, classes: Sequence[str]) -> int:
    alike = [name] if name in classes else [c for c in classes if c.casefold() == name.casefold()]
    if len(alike) != 1:
        raise InputError(f'No training images are of class "{name}". {suggestion(name, classes)}')
    return classes.index(alike[0])


def printable_name(name: str) -> str:
    """A file's name may hold bytes that are no text."""
    return os.fsencode(name).decode(errors="backslashreplace")


def pixel_range(paths: Sequence[Path]) -> PixelRange | None:
    """The one scale for those of the images that have more than 8 bits a pixel, if any has."""

    def of_image(path: Path) -> np.ndarray | None:
        with suppress(Exception):  # `read_images` names it.
            return None if (values := deep_values(path, _opened)) is None else extremes(values)
        return None

    may_be_deep = (path for path in paths if path.suffix.lower() in _DEEP_SUFFIXES)
    with ThreadPoolExecutor(os.cpu_count()) as pool:
        each = [found for found in pool.map(of_image, may_be_deep) if found is not None]
    return common_range(each) if each else None


def read_images(
    paths: Sequence[Path], shape: Sequence[int], scale: PixelRange | None = None
) -> tuple[np.ndarray, list[str]]:
    """`(images, *shape)` of bytes, and for each why it could not be read, or an empty text.

    Args:
        shape: `(channels, height, width)`, with 1 channel for grey or 3 for colour.
        scale: For images of more than 8 bits. Without it, they are read by their high byte.
    """
    images = np.zeros((len(paths), *shape), np.uint8)

    def read(row: int) -> str:
        try:
            images[row] = _pixels(paths[row], scale, *shape)
        except Exception as error:  # A changed byte can stop a decoder in any way.
            unknown = isinstance(error, Image.UnidentifiedImageError)
            return "it is not an image" if unknown else str(error).strip(" .") or "it is damaged"
        return ""

    with ThreadPoolExecutor(os.cpu_count()) as pool:
        return images, list(pool.map(read, range(len(paths))))


def image_size(path: Path) -> tuple[int, int] | None:
    """The height and width as it is shown, or `None` if it cannot be read."""
    try:
        with _opened(path) as image:
            return ImageOps.exif_transpose(image).size[::-1]
    except Exception:  # `read_images` names it.
        return None


def _opened(path: Path) -> Image.Image:
    Image.init()
    return Image.open(path, formats=[name for name in _FORMATS if name in Image.OPEN])


def _pixels(
    path: Path, scale: PixelRange | None, channels: int, height: int, width: int
) -> np.ndarray:
    if scale and (deep := deep_values(path, _opened)) is not None:
        image = Image.fromarray(as_bytes(deep, scale))
    else:
        with _opened(path) as file:
            file.draft(None, (4 * max(height, width),) * 2)  # A JPEG can be decoded at an eighth.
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


def _shown(name: str) -> bool:
    return not name.startswith(".") and name.lower() not in ("__macosx", "thumbs.db", "desktop.ini")


def _refuse(error: OSError) -> None:
    raise InputError(f"{error.filename} cannot be read ({error.strerror}).") from error
