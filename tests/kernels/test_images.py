import numpy as np
import pytest
import torch

from gnn_pl.data.preprocessing.scaling import PixelScaling


@pytest.mark.parametrize("inputs", [1, 7, 3072, 200_000])
def test_bytes_are_standardised_like_the_same_pixels_as_floats(inputs):
    x = np.random.default_rng(inputs).integers(256, size=(4, inputs), dtype=np.uint8)
    x[0], x[1] = 255, x[1] // 128 + 254
    scaling = PixelScaling(0.5)
    expected = scaling(torch.from_numpy(x) / 255)
    torch.testing.assert_close(scaling(x), expected, atol=1e-3, rtol=1e-3)
