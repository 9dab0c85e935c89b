"""Sparse counts of named things: the words of documents, or the fragments of molecules."""

import re
import unicodedata
from array import array
from collections import defaultdict
from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass
from functools import cached_property
from itertools import count, islice, pairwise

import numpy as np
import regex
from scipy import sparse
from sklearn.feature_extraction.text import CountVectorizer

from gnn_pl.core.privacy import MIN_ROWS_PER_NAME
from gnn_pl.formats.rules import CURRENT_RULES, Rules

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
MIN_TERM_ROWS = 3  # That a pair of words, or a word beyond the commonest, must be in.
FRAGMENT = re.compile(r"[a-z]+_[0-9]+")
# Descriptors that tell stereoisomers apart. The last two weigh each label by its atom's rank.
STEREO = ("R centres", "S centres", "E bonds", "Z bonds", "centres' order", "double bonds' order")


@dataclass(frozen=True, eq=False)
class CountMatrix:
    x: sparse.csr_array
    names: Sequence[str]

    def __getitem__(self, index: np.ndarray) -> "CountMatrix":
        return CountMatrix(self.x[index], self.names)

    @property
    def empty(self) -> np.ndarray:
        """The rows without counts. A molecule has none only if RDKit rejected it."""
        return np.diff(self.x.indptr) == 0

    @cached_property
    def _rows_with(self) -> np.ndarray:
        return np.bincount(self.x.indices, minlength=len(self.names))

    def vocabulary(self, words: int, extra: int, rules: Rules = CURRENT_RULES) -> list[str]:
        """The words that are in the most rows, and then the `extra` pairs or words that are."""
        shared = self._rows_with >= (MIN_ROWS_PER_NAME if rules.hides_rare_values else 1)
        order = np.argsort(-self._rows_with, kind="stable")[: np.count_nonzero(shared)]
        first = dict.fromkeys(
            islice((i for i in order.tolist() if " " not in self.names[i]), words)
        )
        common = order[self._rows_with[order] >= MIN_TERM_ROWS].tolist()
        return [
            self.names[i] for i in (*first, *islice((i for i in common if i not in first), extra))
        ]

    def descriptors_and_common_fragments(
        self, min_share: float, rules: Rules = CURRENT_RULES
    ) -> list[str]:
        common = self._rows_with > min_share * self.x.shape[0]
        common &= self._rows_with >= (MIN_ROWS_PER_NAME if rules.hides_rare_values else 1)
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


def count_words(documents: Iterable[str], pairs: int = 0) -> CountMatrix:
    """Without markup and letter case, in any script.

    Args:
        pairs: Unless it is 0, neighbouring words count as a pair too, if they do so this often.

    >>> count_words(["Not <b>bad</b>", "很好", "अच्छा है"]).names
    ('bad', 'not', 'अच्छा', 'है', '好', '很', '很好')
    """
    return _count(documents, _words, pairs)


def count_english_words(documents: Iterable[str], pairs: int = 0) -> CountMatrix:
    """Without markup, letter case and English stop words."""
    counter = CountVectorizer(token_pattern=_ENGLISH_WORD, stop_words="english")
    return _count(documents, counter.build_analyzer(), pairs)


def _words(document: str) -> list[str]:
    words: list[str] = []
    for unspaced, word in _WORD.findall(unicodedata.normalize("NFKC", document)):
        signs = _SIGN.findall(unspaced) if unspaced else [word]
        words += [*signs, *map("".join, pairwise(signs))] if unspaced else signs
    return words


def _count(
    documents: Iterable[str], words_of: Callable[[str], list[str]], pairs: int
) -> CountMatrix:
    numbers: dict[str, int] = defaultdict(count().__next__)
    found, ends = array("i"), [0]
    for document in documents:
        plain = _MARKUP.sub(" ", unicodedata.normalize("NFC", document).lower())
        found.extend(map(numbers.__getitem__, words_of(plain)))
        ends.append(len(found))
    words, columns = list(numbers), np.array(found, np.int32)
    rows, names = np.repeat(np.arange(len(ends) - 1, dtype=np.int32), np.diff(ends)), list(numbers)
    if pairs:  # As numbers, since most occur once and are never worth a name.
        first = np.flatnonzero(rows[1:] == rows[:-1])
        keys = columns[first].astype(np.int64) * len(words) + columns[first + 1]
        keys, places, times = np.unique(keys, return_inverse=True, return_counts=True)
        kept = times >= pairs
        names += [f"{words[k // len(words)]} {words[k % len(words)]}" for k in keys[kept].tolist()]
        own = (len(words) - 1 + kept.cumsum())[places[kept[places]]]
        rows, columns = np.r_[rows, rows[first[kept[places]]]], np.r_[columns, own]
    order = sorted(range(len(names)), key=names.__getitem__)
    content = np.ones(len(rows), np.float32), (rows, np.argsort(order).astype(np.int32)[columns])
    x = sparse.csr_array(content, shape=(len(ends) - 1, len(names)))
    return CountMatrix(x, tuple(names[i] for i in order))
