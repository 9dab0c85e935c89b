"""Stored files. Each released format version keeps a fixture here, which must go on opening."""

import sys
from pathlib import Path

import numpy as np
import pytest
import torch

from gnn_pl import InputError, Structure, load_model
from tests.helpers import FIXTURES, run_process

MODEL = FIXTURES / "v1" / "gnn.ckpt"


@pytest.mark.parametrize("path", sorted(FIXTURES.glob("v*/*.ckpt")), ids=lambda path: path.stem)
def test_stored_models_give_their_stored_answers(path):
    expected = np.load(path.with_suffix(".answers.npz"))
    found = load_model(path).predict_proba(expected["x"])
    np.testing.assert_allclose(found, expected["probabilities"], atol=1e-5)


def test_version_1_structures_open_whole():
    group, tree, layers = (
        Structure.load(FIXTURES / "v1" / f"{kind}.npz") for kind in ("group", "tree", "layers")
    )
    assert (group.mask != load_model(MODEL).network.structure.mask).nnz == 0
    assert (group.inputs, group.settings["search"]) == (("x0", "x1", "x2"), "MSBPSO")
    assert group.findings["history"].shape == (20,)
    assert tree.outputs == ("World", "Sports", "Business")
    assert sorted(word for unit in tree.groups()[-1] for word in unit) == sorted(tree.inputs)
    assert (layers.connections, list(layers.blocks)) == (20, ["layer_1", "layer_2"])


def test_predicting_does_not_import_lightning():
    script = f"""
import sys, gnn_pl
gnn_pl.load_model({str(MODEL)!r}).predict([[0, 0, 0]])
sys.exit("pytorch_lightning" in sys.modules)
"""
    run_process([sys.executable, "-c", script])


def test_a_cut_file_is_refused_by_name(tmp_path):
    content, path = MODEL.read_bytes(), tmp_path / "cut.ckpt"
    for length in range(0, len(content) - 30, len(content) // 20):
        path.write_bytes(content[:length])
        with pytest.raises(InputError, match=r"cut\.ckpt is damaged"):
            load_model(path)


def test_loading_runs_no_code(tmp_path):
    class Touch:
        def __reduce__(self):
            return Path.touch, (tmp_path / "touched",)

    torch.save({"gnn_pl": Touch()}, tmp_path / "model.ckpt")
    with pytest.raises(InputError, match="not a gnn_pl model"):
        load_model(tmp_path / "model.ckpt")
    assert not (tmp_path / "touched").exists()


def test_a_newer_format_asks_for_an_upgrade(tmp_path):
    checkpoint = torch.load(MODEL, weights_only=True)
    checkpoint["gnn_pl"]["format_version"] = 99
    torch.save(checkpoint, tmp_path / "model.ckpt")
    with pytest.raises(InputError, match=r"version 99.*Upgrade"):
        load_model(tmp_path / "model.ckpt")


def test_the_wrong_width_is_refused():
    with pytest.raises(InputError, match=r"\(rows, 3\), but is \(2, 4\)"):
        load_model(MODEL).predict(np.zeros((2, 4)))


def test_a_changed_weight_is_refused(tmp_path):
    weight = load_model(MODEL).network.weight.detach().numpy()
    (tmp_path / "bad.ckpt").write_bytes(
        MODEL.read_bytes().replace(weight.tobytes(), (-weight).tobytes())
    )
    with pytest.raises(InputError, match=r"bad\.ckpt is damaged"):
        load_model(tmp_path / "bad.ckpt")
