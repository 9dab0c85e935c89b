"""Sparse counts of named things: the words of documents, or the fragments of molecules."""

import re
import unicodedata
from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from functools import cached_property
from itertools import pairwise

import numpy as np
import regex
from scipy import sparse
from sklearn.feature_extraction.text import CountVectorizer

from gnn_pl.core.errors import InputError

# A letter first, then letters or digits: Sogou's pinyin marks its tones with digits.
_ENGLISH_WORD = r"\b[^\W\d_]\w+"
# Scripts that put no spaces between words. Each sign counts, and each pair of neighbours.
_UNSPACED = r"[\p{Han}\p{Hiragana}\p{Katakana}\p{Thai}\p{Lao}\p{Khmer}\p{Myanmar}ー]"
_LETTER = rf"[[\p{{L}}\p{{M}}\p{{N}}_\u200c\u200d]--{_UNSPACED}]"
_WORD = regex.compile(
    rf"((?:{_UNSPACED}\p{{M}}*)+)"
    rf"|((?<!{_LETTER})(?=\p{{L}})(?:{_LETTER}{{2,}}|\p{{Hangul}})|\p{{Emoji_Presentation}})",
    regex.VERSION1,
)
_SIGN = regex.compile(r".\p{M}*")
# Tags, also escaped ones, and entities, also those that have lost their ampersand.
_MARKUP = re.compile(r"(?:<|&lt;)/?[a-z][^<>]{0,500}?(?:>|&gt;)|\b(?:quot|amp|lt|gt|nbsp);")
FRAGMENT = re.compile(r"[a-z]+_[0-9]+")


@dataclass(frozen=True, eq=False)
class Counted:
    x: sparse.csr_array
    names: Sequence[str]

    def __getitem__(self, index: np.ndarray) -> "Counted":
        return Counted(self.x[index], self.names)

    @property
    def empty(self) -> np.ndarray:
        """The rows without counts. A molecule has none only if RDKit rejected it."""
        return np.diff(self.x.indptr) == 0

    @cached_property
    def _rows_with(self) -> np.ndarray:
        return np.bincount(self.x.indices, minlength=len(self.names))

    def commonest(self, count: int) -> list[str]:
        """The names that are in the most rows."""
        count = min(count, int(np.count_nonzero(self._rows_with)))
        return [self.names[i] for i in np.argsort(-self._rows_with, kind="stable")[:count]]

    def descriptors_and_common_fragments(self, min_share: float) -> list[str]:
        common = self._rows_with > min_share * self.x.shape[0]
        pairs = zip(self.names, common, strict=True)
        return [name for name, kept in pairs if kept or not FRAGMENT.fullmatch(name)]

    def only(self, names: Sequence[str]) -> sparse.csr_array:
        """The columns of these names, with zeros for one that was never counted."""
        places, (rows, width) = {name: i for i, name in enumerate(self.names)}, self.x.shape
        padded = sparse.csr_array((self.x.data, self.x.indices, self.x.indptr), (rows, width + 1))
        return padded[:, [places.get(name, width) for name in names]]

    def dense(self, names: Sequence[str]) -> np.ndarray:
        """As `only`, with NaN all along an empty row."""
        x = self.only(names).toarray()
        x[self.empty] = np.nan
        return x


def count_words(documents: Iterable[str]) -> Counted:
    """Without markup and letter case, in any script.

    >>> count_words(["Not <b>bad</b>", "很好", "अच्छा है"]).names
    ('bad', 'not', 'अच्छा', 'है', '好', '很', '很好')
    """
    return _count(documents, CountVectorizer(analyzer=_words, dtype=np.float32))


def count_english_words(documents: Iterable[str]) -> Counted:
    """Without markup, letter case and English stop words."""
    counter = CountVectorizer(token_pattern=_ENGLISH_WORD, stop_words="english", dtype=np.float32)
    return _count(documents, counter)


def _words(document: str) -> list[str]:
    words: list[str] = []
    for unspaced, word in _WORD.findall(unicodedata.normalize("NFKC", document)):
        signs = _SIGN.findall(unspaced) if unspaced else [word]
        words += [*signs, *map("".join, pairwise(signs))] if unspaced else signs
    return words


def _count(documents: Iterable[str], counter: CountVectorizer) -> Counted:
    rows = 0

    def plain(document: str) -> str:
        nonlocal rows
        rows += 1
        return _MARKUP.sub(" ", unicodedata.normalize("NFC", document).lower())

    try:
        x = sparse.csr_array(counter.fit_transform(map(plain, documents)))
    except InputError:
        raise
    except ValueError:  # There was no word at all.
        return Counted(sparse.csr_array((rows, 0), dtype=np.float32), ())
    return Counted(x, tuple(counter.get_feature_names_out()))
