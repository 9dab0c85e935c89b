"""Describing the last hidden layer: the inputs that each unit follows, and their similarity."""

from collections.abc import Callable, Iterable, Mapping, Sequence

import numpy as np
import torch
from torch import Tensor

from gnn_pl.analysis.embeddings import Embed

TOP_INPUTS = 10
_RANDOM_WORDS = 1000


@torch.no_grad()
def correlations(
    top_units: Callable[[Tensor], Tensor], batches: Iterable[Sequence[Tensor]]
) -> Tensor:
    """Compute `(units, inputs)` of Pearson correlations, with 0 where either is constant."""
    rows, sums = 0, dict[str, Tensor]()
    for x, _ in batches:
        h, x = top_units(x).to_dense().double(), x.double()
        parts = {"x": x.sum(0), "xx": (x * x).sum(0), "h": h.sum(0), "hh": (h * h).sum(0)}
        for name, part in (parts | {"xh": x.t() @ h}).items():
            sums[name] = part.to_dense() + sums.get(name, 0)
        rows += len(x)

    def inverse_deviation(total: Tensor, squares: Tensor) -> Tensor:
        spread = squares - total**2 / rows
        return torch.where(spread > 1e-10 * squares, spread.rsqrt(), 0)

    covariance = sums["xh"].T - torch.outer(sums["h"], sums["x"]) / rows
    of_units, of_inputs = (inverse_deviation(sums[v], sums[2 * v]) for v in "hx")
    return covariance * of_units[:, None] * of_inputs


def describe_units(table: Tensor, names: Sequence[str]) -> list[list[str]]:
    """List each unit's most correlated inputs, best first. A constant unit has none."""
    values, places = table.topk(min(TOP_INPUTS, len(names)))
    return [
        [names[i] for i in row[kept].tolist()] for row, kept in zip(places, values > 0, strict=True)
    ]


def embedding_scores(
    units: list[list[str]], vocabulary: Sequence[str], embed: Embed
) -> dict[str, float]:
    """Compute the mean cosine similarity within each unit's words, and among random words."""
    chosen = np.random.default_rng(0).permutation(len(vocabulary))[:_RANDOM_WORDS]
    random_words = [vocabulary[i] for i in chosen]
    vectors = embed(sorted({word for unit in (*units, random_words) for word in unit}))
    scores = {}
    for name, groups in (("score", units), ("random", [random_words])):
        if each := [s for words in groups if (s := mean_cosine(words, vectors)) is not None]:
            scores[f"interpretability/{name}"] = float(np.mean(each))
    return scores


def mean_cosine(words: Sequence[str], vectors: Mapping[str, np.ndarray]) -> float | None:
    """Average the cosine similarity over all pairs of the words that have a vector.

    >>> mean_cosine(["a", "b", "c"], {"a": np.array([1, 0]), "b": np.array([3, 4])})
    0.6
    """
    known = np.array([vectors[word] for word in words if word in vectors and vectors[word].any()])
    if len(known) < 2:
        return None
    known = known / np.linalg.norm(known, axis=1, keepdims=True)
    return float((known @ known.T)[np.triu_indices(len(known), 1)].mean())
