"""Pairs of words, words too rare for PSA's table, and units that start as their topics."""

from functools import partial

import numpy as np
import onnxruntime
import pytest
import torch
from scipy import sparse
from sklearn.feature_extraction.text import CountVectorizer

from gnn_pl import BSNN, PSA, Run, Structure, export_onnx, find_structure, load_model
from gnn_pl.data.preprocessing.count_matrix import count_english_words
from tests.helpers import table, table_data


def documents(count, seed=0):
    """Each of two classes has 30 words, of which a document has 4."""
    random = np.random.default_rng(seed)
    y = np.arange(count) % 2
    return [" ".join(f"{'ab'[c]}w{i}" for i in random.integers(30, size=4)) for c in y], y


@pytest.mark.parametrize("least", [1, 2])
def test_pairs_are_scikit_learns(least):
    texts = ["", "The aw1 of aw2", *documents(200)[0]]
    counter = CountVectorizer(ngram_range=(1, 2), stop_words="english")
    x, names = counter.fit_transform(texts).toarray(), counter.get_feature_names_out()
    kept = [" " not in name or total >= least for name, total in zip(names, x.sum(0), strict=True)]
    ours = count_english_words(texts, least)
    assert ours.names == tuple(names[kept]) and (ours.x.toarray() == x[:, kept]).all()


def test_rare_inputs_join_the_latent_that_they_come_with(monkeypatch):
    monkeypatch.setattr("gnn_pl.methods.bsnn.search.psa._MAX_PAIRED", 20)
    random, kind = np.random.default_rng(0), np.arange(32) % 4
    chance = (random.random((3000, 4)) < 0.2)[:, kind] * np.where(np.arange(32) < 12, 0.05, 0.8)
    x = sparse.csr_array((random.random(chance.shape) < chance).astype(float))
    found = find_structure(PSA(), x, np.arange(3000) % 2, progress=False)
    assert len(set(zip(found.parents[0], kind, strict=True))) == 4 == found.parents[0].max() + 1
    assert found.blocks["layer_1"].sum(0)[:12].tolist() == [1] * 12


def test_a_unit_starts_as_the_mean_of_its_sources():
    block = sparse.csr_array(np.array([[1, 1, 0], [0, 1, 1]], bool))
    network = BSNN(Structure("tree", {"layer_1": block}, ("a", "b", "c"), ("y",)), start="mean")
    expected = torch.tensor([[1 + 0.5**0.5, 0.5**0.5]])
    torch.testing.assert_close(
        network.top_units(torch.tensor([[1.0, 1, 0]])), expected / expected.norm()
    )


def test_topics_carry_labels_to_words_that_had_none():
    texts, y = documents(1500)
    few = [f"{'ab'[c]}w{i % 5}" for i, c in enumerate(y[:60])]
    data = table_data(table(text=few + texts, y=[*y[:60], *[""] * 1500]), "y", text="text")
    new = {"text": [f"{c}w{i}" for c in "ab" for i in range(5, 30)]}
    scores = {}
    for start in ("random", None):
        network = partial(BSNN, start=start, head_width=0)
        Run(data=data, folder="run", progress=False).fit(network, max_epochs=30, lr=0.02)
        scores[start] = (
            (model := load_model("run")).predict(new) == np.repeat(["0", "1"], 25)
        ).mean()
    assert scores[None] > scores["random"] + 0.15
    export_onnx(model, "model.onnx")
    outputs = onnxruntime.InferenceSession("model.onnx").run(["outputs"], {"x": model.encode(new)})
    np.testing.assert_allclose(outputs[0], model.outputs(new), atol=1e-4)
