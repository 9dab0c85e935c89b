"""Shifting, mirroring and adding noise to training images, on the CPU or on a device."""

import math
from dataclasses import dataclass
from functools import cache

import numpy as np
import torch
from torch import Tensor

from gnn_pl.kernels import images as kernels
from gnn_pl.kernels.compiling import share_threads

# Drawing a number for each pixel would take a third of a training step. Each image takes its noise
# from a random offset in one fixed sequence.
_OFFSETS, _LEVELS = 2**18, 2**10


@dataclass(frozen=True)
class ShiftAndFlip:
    """Move and mirror each image at random. The pixels at the edge fill the gap.

    Args:
        noise: Then add Gaussian noise of deviation `noise * u**2`, with `u` uniform for each image.
    """

    shape: tuple[int, ...]
    shift: int
    flip: bool
    noise: float = 0.0

    def draw(self, count: int, random: np.random.Generator) -> np.ndarray:
        """Draw `(5, count)`: shifts down and right, 1 to mirror, the noise's offset and level."""
        draws = np.zeros((5, count), np.int64)
        draws[:2] = random.integers(2 * self.shift + 1, size=(2, count)) - self.shift
        if self.flip:
            draws[2] = random.random(count) < 0.5
        if self.noise:
            draws[3:] = random.integers([[_OFFSETS], [_LEVELS]], size=(2, count))
        return draws

    def __call__(self, x: np.ndarray, random: np.random.Generator) -> np.ndarray:
        return self.apply(x, self.draw(len(x), random))

    def apply(self, x: np.ndarray, draws: np.ndarray) -> np.ndarray:
        """Apply the result of `draw` to images that are a NumPy array."""
        share_threads()
        draws = np.ascontiguousarray(draws)
        images = np.ascontiguousarray(x, np.uint8 if x.dtype == np.uint8 else np.float32)
        moved = np.empty_like(images)
        by_plane = len(x), *self.shape
        kernels.shift_and_flip(images.reshape(by_plane), draws, moved.reshape(by_plane))
        if not self.noise:
            return moved
        noisy, unit = np.empty(moved.shape, np.float32), 1 / 255 if x.dtype == np.uint8 else 1.0
        deviations = (self.noise * (draws[4] / _LEVELS) ** 2).astype(np.float32)
        normals = _normals(math.prod(self.shape), torch.device("cpu")).numpy()
        kernels.add_noise(moved, unit, normals, draws[3], deviations, noisy)
        return noisy

    def on_device(self, x: Tensor, draws: Tensor) -> Tensor:
        """Apply the result of `draw` to images that are tensors."""
        (planes, height, width), (top, left, mirrored, start, level) = self.shape, draws[..., None]
        down, across = (torch.arange(side, device=x.device) for side in (height, width))
        rows = (top + down).clamp_(0, height - 1)
        columns = (left + torch.where(mirrored > 0, across.flip(0), across)).clamp_(0, width - 1)
        indices = (rows[:, :, None] * width + columns[:, None]).view(len(x), 1, -1)
        moved = x.view(len(x), planes, -1).gather(2, indices.expand(-1, planes, -1)).flatten(1)
        if not self.noise:
            return moved
        noise = _normals(x.shape[1], x.device).unfold(0, x.shape[1], 1)[start[:, 0]]
        pixels = moved * (1 / 255) if x.dtype == torch.uint8 else moved.float()
        return pixels.addcmul_(noise, (level / _LEVELS) ** 2, value=self.noise).clamp_(0, 1)


@cache
def _normals(inputs: int, device: torch.device) -> Tensor:
    drawn = np.random.default_rng(0).standard_normal(_OFFSETS + inputs, np.float32)
    return torch.from_numpy(drawn).to(device)
