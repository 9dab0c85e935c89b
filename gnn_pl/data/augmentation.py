"""Shifting and mirroring training images, with NumPy or on a device."""

from dataclasses import dataclass

import numpy as np
import torch
from numpy.lib.stride_tricks import sliding_window_view
from torch import Tensor


@dataclass(frozen=True)
class ShiftAndFlip:
    """Move and mirror each image at random. The pixels at the edge fill the gap."""

    shape: tuple[int, ...]
    shift: int
    flip: bool

    def draw(self, count: int, random: np.random.Generator) -> np.ndarray:
        """`(3, count)`: each window's top and left in the padded image, and 1 to mirror it."""
        corners = random.integers(2 * self.shift + 1, size=(2, count))
        return np.vstack(
            [corners, random.random(count) < 0.5 if self.flip else np.zeros(count, int)]
        )

    def __call__(self, x: np.ndarray, random: np.random.Generator) -> np.ndarray:
        margins = [(0, 0), (0, 0), (self.shift, self.shift), (self.shift, self.shift)]
        padded = np.pad(x.reshape(-1, *self.shape), margins, "edge")
        windows = sliding_window_view(padded, self.shape[1:], axis=(2, 3))
        top, left, mirrored = self.draw(len(x), random)
        images = windows[np.arange(len(x)), :, top, left]
        images[mirrored > 0] = images[mirrored > 0, ..., ::-1]
        return images.reshape(x.shape)

    def on_device(self, x: Tensor, draws: Tensor) -> Tensor:
        (planes, height, width), (top, left, mirrored) = self.shape, draws[..., None]
        down, across = (
            torch.arange(side, device=x.device) - self.shift for side in (height, width)
        )
        rows = (top + down).clamp_(0, height - 1)
        columns = (left + torch.where(mirrored > 0, across.flip(0), across)).clamp_(0, width - 1)
        places = (rows[:, :, None] * width + columns[:, None]).view(len(x), 1, -1)
        return x.view(len(x), planes, -1).gather(2, places.expand(-1, planes, -1)).flatten(1)
