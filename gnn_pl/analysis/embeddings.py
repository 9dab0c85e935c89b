"""Word vectors, from a word2vec file or a sentence-transformers model."""

from collections.abc import Callable
from pathlib import Path

import numpy as np

from gnn_pl.core.errors import InputError, require_extra

Embed = Callable[[list[str]], dict[str, np.ndarray]]
"""A function from words to their vectors. It leaves out any word that has none."""

_WORD2VEC_SUFFIXES = (".bin", ".txt", ".vec", ".gz")


def load_embeddings(source: str) -> Embed:
    """Load a word2vec file (binary if `.bin` or `.bin.gz`), or a model by its name or folder."""
    path = Path(source).expanduser()
    if path.is_file():
        return _word2vec(path)
    if path.suffix in _WORD2VEC_SUFFIXES:
        raise InputError(f"{path} does not exist. Check interpret.embeddings.")
    return _sentence_model(str(path) if path.is_dir() else source)


def _word2vec(path: Path) -> Embed:
    require_extra("embeddings", "gensim")
    from gensim.models import KeyedVectors

    try:
        vectors = KeyedVectors.load_word2vec_format(str(path), binary=".bin" in path.suffixes)
    except (ValueError, EOFError, OSError) as error:
        raise InputError(
            f"{path} is cut off, or is not in word2vec's format. That starts with the number of "
            "words and their vectors' length, and a binary file must be named .bin."
        ) from error
    return lambda words: {word: vectors[word] for word in words if word in vectors}


def _sentence_model(name: str) -> Embed:
    require_extra("embeddings", "sentence_transformers")
    from sentence_transformers import SentenceTransformer

    try:
        model = SentenceTransformer(name, device="cpu", trust_remote_code=False)
    except (OSError, ValueError) as error:
        raise InputError(
            f"The embedding model {name} could not be loaded. Check its name and the connection to "
            "Hugging Face, or set interpret.embeddings to a folder or a word2vec file."
        ) from error

    def embed(words: list[str]) -> dict[str, np.ndarray]:
        vectors = model.encode(words, batch_size=256, show_progress_bar=False)
        return dict(zip(words, vectors, strict=True))

    return embed
