from pathlib import Path

import numpy as np
import pytest
import torch

from gnn_pl import InputError
from gnn_pl.analysis.embeddings import load_embeddings
from gnn_pl.analysis.units import correlations, describe_units, embedding_scores

VECTORS = {"goal": [1, 0], "match": [3, 4], "bank": [0, 2]}


@pytest.mark.parametrize("sparse", [False, True])
def test_correlations_match_numpy_and_constants_get_zero(sparse):
    x, weight = torch.randn(50, 14).relu(), torch.randn(14, 3)
    x[:, 0], weight[:, 0] = 0.3, 0
    batches = [(part.to_sparse() if sparse else part, None) for part in x.split(16)]
    table = correlations(lambda x: x @ weight, batches)
    expected = np.corrcoef((x @ weight)[:, 1:].T, x[:, 1:].T)[:2, 2:]
    np.testing.assert_allclose(table[1:, 1:], expected, atol=1e-5)
    assert not table[0].any() and not table[:, 0].any()


def test_a_unit_is_named_by_its_ten_best_inputs():
    table = torch.stack([torch.linspace(0.1, 0.9, 12), torch.zeros(12)])
    assert describe_units(table, "abcdefghijkl") == [list("lkjihgfedc"), []]


@pytest.mark.parametrize("name", ["words.txt", "words.bin"])
def test_the_score_from_a_word2vec_file(name):
    def stored(vector):
        return np.float32(vector).tobytes() if name.endswith("bin") else b"%d %d" % tuple(vector)

    Path(name).write_bytes(
        b"3 2\n" + b"".join(w.encode() + b" " + stored(v) + b"\n" for w, v in VECTORS.items())
    )
    units = [["goal", "match", "unknown"], ["match", "bank"], ["goal"]]
    assert embedding_scores(units, list(VECTORS), load_embeddings(name)) == pytest.approx(
        {"interpretability/score": (0.6 + 0.8) / 2, "interpretability/random": (0.6 + 0.8 + 0) / 3}
    )


def test_a_sentence_transformers_folder():
    from sentence_transformers import SentenceTransformer
    from sentence_transformers.sentence_transformer.modules import StaticEmbedding
    from tokenizers import Tokenizer
    from tokenizers.models import WordLevel

    tokenizer = Tokenizer(WordLevel({word: i for i, word in enumerate(VECTORS)}, "goal"))
    weights = np.float32(list(VECTORS.values()))
    SentenceTransformer(modules=[StaticEmbedding(tokenizer, weights)]).save(
        "model", create_model_card=False
    )
    assert load_embeddings("model")(["bank", "match"])["match"].tolist() == [3, 4]


def test_a_missing_or_wrong_file_is_named():
    with pytest.raises(InputError, match=r"words\.txt does not exist"):
        load_embeddings("words.txt")
    Path("words.txt").write_text("goal 1 0\n")
    with pytest.raises(InputError, match="not in word2vec's format"):
        load_embeddings("words.txt")
