import importlib
import sys
from dataclasses import replace

import numpy as np
import pytest
import torch
from pytorch_lightning import Callback
from torch.utils.data import DataLoader, TensorDataset

from gnn_pl import BPSO, MSBPSO, GradientSearch, InputError, Rows, find_structure
from gnn_pl.lightning import search_module
from gnn_pl.lightning.find import cache_key
from gnn_pl.lightning.search_callbacks import SearchCheckpoint
from tests.helpers import blobs

SMALL = MSBPSO(neurons=8, generations=20)


class Watch(Callback):
    """Records the steps that a search reaches, and fails at one."""

    def __init__(self, fail_at=None):
        self.fail_at, self.seen = fail_at, []

    def on_train_batch_start(self, trainer, module, *_):
        self.seen.append(module.done)
        if module.done == self.fail_at:
            raise ZeroDivisionError


def test_a_loader_gives_the_same_result_as_arrays():
    rows = blobs()
    loader = DataLoader(TensorDataset(torch.tensor(rows.x), torch.tensor(rows.y)), batch_size=64)
    assert (
        find_structure(SMALL, loader).mask != find_structure(SMALL, rows.x, rows.y).mask
    ).nnz == 0


def test_without_a_cache_nothing_is_written(tmp_path):
    find_structure(SMALL, blobs())
    assert not list(tmp_path.iterdir())


@pytest.mark.parametrize("kind", [BPSO, MSBPSO, GradientSearch])
@pytest.mark.parametrize("stop", [4, 5])  # On and off the start of a stage.
def test_a_resumed_search_equals_an_unbroken_one(kind, stop, tmp_path, monkeypatch):
    monkeypatch.setattr(search_module, "_ROUND_SECONDS", 0)
    search, rows, path = kind(neurons=16, generations=10), blobs(), tmp_path / "search.ckpt"
    with pytest.raises(ZeroDivisionError):
        find_structure(search, rows, callbacks=[SearchCheckpoint(path, seconds=0), Watch(stop)])
    watch = Watch()
    resumed = find_structure(search, rows, callbacks=[SearchCheckpoint(path), watch])
    unbroken = find_structure(search, rows)
    assert watch.seen[0] == stop
    assert (resumed.mask != unbroken.mask).nnz == 0
    assert np.array_equal(resumed.findings["history"], unbroken.findings["history"])


def test_the_cache_is_reused_and_a_damaged_entry_is_rebuilt(tmp_path):
    def searched():
        watch = Watch()
        return find_structure(SMALL, blobs(), cache_dir=tmp_path, callbacks=[watch]), bool(
            watch.seen
        )

    (first, ran), (second, ran_again) = searched(), searched()
    assert ran and not ran_again
    assert np.array_equal(first.findings["relevance"], second.findings["relevance"])
    next(tmp_path.glob("structures/*.npz")).write_bytes(b"PK")
    third, ran = searched()
    assert ran and (third.mask != first.mask).nnz == 0


def test_the_key_covers_rows_settings_and_seed():
    rows, nudged = blobs(), blobs()
    nudged.x[-1, -1] += 1e-3
    keys = [
        cache_key(SMALL, rows, 0),
        cache_key(SMALL, rows, 1),
        cache_key(SMALL, nudged, 0),
        cache_key(SMALL, replace(rows, y=rows.y[::-1]), 0),
        cache_key(replace(SMALL, generations=21), rows, 0),
        cache_key(BPSO(neurons=8, generations=20), rows, 0),
    ]
    assert len(set(keys)) == len(keys)
    assert cache_key(replace(SMALL), blobs(), 0) == keys[0]


def test_editing_a_search_changes_its_key(tmp_path, monkeypatch):
    monkeypatch.syspath_prepend(tmp_path)
    keys = set()
    for body in ("pass", "steps = 2"):
        source = f"from gnn_pl import DenseSearch\nclass Mine(DenseSearch):\n    {body}\n"
        (tmp_path / "my_search.py").write_text(source)
        keys.add(cache_key(importlib.import_module("my_search").Mine(), blobs(), 0))
        del sys.modules["my_search"]
    assert len(keys) == 2


@pytest.mark.parametrize(
    ("x", "y", "message"),
    [
        (np.ones((4, 2)), [0, 1, 0], "as many rows"),
        (np.ones((0, 2)), [], "as many rows"),
        (np.ones((2, 2)), ["a", "b"], "y must hold numbers"),
        ([[1, np.nan], [1, 2]], [0, 1], "x1 holds NaN"),
        (np.ones((3, 2)), [1, 1, 1], "single class"),
        (np.ones((3, 2)), [-1, 1, 1], "numbers from 0"),
    ],
)
def test_bad_arrays_are_named(x, y, message):
    with pytest.raises(InputError, match=message):
        Rows.from_arrays(x, y)
