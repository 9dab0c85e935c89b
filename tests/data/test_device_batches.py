from dataclasses import replace

import numpy as np
import pytest
import torch
from scipy import sparse

from gnn_pl import Rows
from gnn_pl.data.augmentation import ShiftAndFlip
from gnn_pl.data.batches import Batches
from gnn_pl.data.device_batches import DeviceBatches
from gnn_pl.data.preprocessing.scaling import CountScaling, PixelScaling, StandardScaling


def batches(kind, rows=23):
    random, y = np.random.default_rng(0), np.arange(rows) % 3
    x = random.integers(256, size=(rows, 60)).astype(np.uint8)
    if kind == "images":
        change = ShiftAndFlip((3, 4, 5), 2, True)
        return Batches(Rows.from_arrays(x, y), PixelScaling(0.3), 5, change, shuffle=True)
    if kind == "sparse":
        x = sparse.csr_array(x * (x < 6))  # Some rows are empty.
    features = (CountScaling if kind == "sparse" else StandardScaling).fit(x)
    return Batches(Rows.from_arrays(x, y), features, 5, shuffle=True)


@pytest.mark.parametrize("ranks", [1, 2, 4])
@pytest.mark.parametrize("kind", ["images", "table", "sparse"])
def test_resident_batches_equal_the_hosts(kind, ranks):
    host = replace(batches(kind), rank=ranks - 1, ranks=ranks)
    resident = DeviceBatches.of(host, "cpu")
    assert isinstance(resident, DeviceBatches)
    for _ in range(2):
        torch.testing.assert_close(list(resident), list(host))


@pytest.mark.parametrize("kind", ["images", "table"])
def test_batches_are_made_on_the_device(kind):
    assert all(x.is_meta and y.is_meta for x, y in DeviceBatches.of(batches(kind), "meta"))


@pytest.mark.parametrize(("rows", "used"), [(23, 23), (22, 20), (20, 20)])
def test_ranks_divide_each_batch_and_none_is_left_without_rows(rows, used):
    whole = batches("images", rows)
    shares = [list(replace(whole, rank=rank, ranks=3)) for rank in range(3)]
    assert sum(len(y) for share in shares for _, y in share) == used
    for (x, _), *parts in zip(whole, *shares, strict=False):
        assert all(len(part) and torch.equal(part, x[i::3]) for i, (part, _) in enumerate(parts))
