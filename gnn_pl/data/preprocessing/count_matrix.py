"""Sparse counts of named things: the words of documents, or the fragments of molecules."""

import re
import unicodedata
from array import array
from collections import defaultdict
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass
from functools import cached_property
from itertools import count, islice, pairwise

import numpy as np
import regex
from scipy import sparse

from gnn_pl.core.privacy import MIN_ROWS_PER_NAME
from gnn_pl.data import disk
from gnn_pl.formats.rules import CURRENT_RULES, Rules

# A letter first, then letters or digits: Sogou's pinyin marks its tones with digits.
_ENGLISH_WORD = r"\b[^\W\d_]\w+"
# Scripts that put no spaces between words. Each character counts, and each adjacent pair.
_UNSPACED = r"[\p{Han}\p{Hiragana}\p{Katakana}\p{Thai}\p{Lao}\p{Khmer}\p{Myanmar}ー]"
_LETTER = rf"[[\p{{L}}\p{{M}}\p{{N}}_\u200c\u200d]--{_UNSPACED}]"
_WORD = regex.compile(
    rf"((?:{_UNSPACED}\p{{M}}*)+)"
    rf"|((?<!{_LETTER})(?=\p{{L}})(?:{_LETTER}{{2,}}|\p{{Hangul}})|\p{{Emoji_Presentation}})",
    regex.VERSION1,
)
_CHARACTER = regex.compile(r".\p{M}*")
# Tags, also escaped ones, and entities, also those that have lost their ampersand.
_MARKUP = re.compile(r"(?:<|&lt;)/?[a-z][^<>]{0,500}?(?:>|&gt;)|\b(?:quot|amp|lt|gt|nbsp);")
MIN_TERM_ROWS = 3  # The rows that a word pair, or a word beyond the commonest, must occur in.
FRAGMENT = re.compile(r"[a-z]+_[0-9]+")
# Descriptors that tell stereoisomers apart. The last two weigh each label by its atom's rank.
STEREO = ("R centres", "S centres", "E bonds", "Z bonds", "centres' order", "double bonds' order")


@dataclass(frozen=True, eq=False)
class CountMatrix:
    """A sparse `(rows, features)` matrix of counts, with the name of each feature."""

    x: sparse.csr_array
    names: Sequence[str]

    def __getitem__(self, index: np.ndarray) -> "CountMatrix":
        return CountMatrix(disk.subset(self.x, index), self.names)

    @property
    def empty(self) -> np.ndarray:
        """The mask of rows without counts. A molecule has none only if RDKit rejected it."""
        return disk.row_lengths(self.x) == 0

    @cached_property
    def _document_counts(self) -> np.ndarray:
        return disk.column_counts(self.x)

    def vocabulary(self, words: int, extra: int, rules: Rules = CURRENT_RULES) -> list[str]:
        """List the `words` words that are in the most rows, then `extra` more words or pairs."""
        shared = self._document_counts >= (MIN_ROWS_PER_NAME if rules.hides_rare_values else 1)
        order = np.argsort(-self._document_counts, kind="stable")[: np.count_nonzero(shared)]
        singles = (i for i in map(int, order) if " " not in self.names[i])
        first = dict.fromkeys(islice(singles, words))
        common = order[self._document_counts[order] >= MIN_TERM_ROWS]
        others = islice((i for i in map(int, common) if i not in first), extra)
        return [self.names[i] for i in (*first, *others)]

    def descriptors_and_common_fragments(
        self, min_share: float, rules: Rules = CURRENT_RULES
    ) -> list[str]:
        """List every descriptor, and the fragments that over `min_share` of the rows have."""
        common = self._document_counts > min_share * self.x.shape[0]
        common &= self._document_counts >= (MIN_ROWS_PER_NAME if rules.hides_rare_values else 1)
        pairs = zip(self.names, common, strict=True)
        return [name for name, kept in pairs if kept or not FRAGMENT.fullmatch(name)]

    def only(self, names: Sequence[str]) -> sparse.csr_array:
        """Select columns by name. A name that was never counted gets zeros."""
        wanted, width = set(names), self.x.shape[1]
        places = {name: i for i, name in enumerate(self.names) if name in wanted}
        columns = np.array([places.get(name, width) for name in names], int)

        def select(x: sparse.csr_array) -> sparse.csr_array:
            padded = sparse.csr_array((x.data, x.indices, x.indptr), (x.shape[0], width + 1))
            return padded[:, columns]

        return disk.map_blocks(self.x, select)

    def dense(self, names: Sequence[str]) -> np.ndarray:
        """Select columns by name as a dense array, in which an empty row is all NaN."""
        x = self.only(names).toarray()
        x[self.empty] = np.nan
        return x


def count_words(documents: Iterable[str], pairs: int = 0) -> CountMatrix:
    """Count each document's words, in any script, ignoring markup and letter case.

    Args:
        pairs: Also count adjacent word pairs that occur at least this often. 0 counts none.

    >>> count_words(["Not <b>bad</b>", "很好", "अच्छा है"]).names
    ('bad', 'not', 'अच्छा', 'है', '好', '很', '很好')
    """
    return _count(tokenize(documents), pairs)


def count_english_words(documents: Iterable[str], pairs: int = 0) -> CountMatrix:
    """Count words as `count_words` does, but leave out English stop words."""
    return _count(tokenize(documents, english=True), pairs)


def tokenize(documents: Iterable[str], english: bool = False) -> Iterator[list[str]]:
    """Yield each document's words, in lower case. With `english`, leave out stop words."""
    words_of = _words
    if english:
        from sklearn.feature_extraction.text import CountVectorizer

        counter = CountVectorizer(token_pattern=_ENGLISH_WORD, stop_words="english")
        words_of = counter.build_analyzer()
    for document in documents:
        yield words_of(_MARKUP.sub(" ", unicodedata.normalize("NFC", document).lower()))


def _words(document: str) -> list[str]:
    words: list[str] = []
    for unspaced, word in _WORD.findall(unicodedata.normalize("NFKC", document)):
        characters = _CHARACTER.findall(unspaced) if unspaced else [word]
        words += [*characters, *map("".join, pairwise(characters))] if unspaced else characters
    return words


def _count(documents: Iterable[list[str]], pairs: int) -> CountMatrix:
    numbers: dict[str, int] = defaultdict(count().__next__)
    found, ends = array("i"), [0]
    for document in documents:
        found.extend(map(numbers.__getitem__, document))
        ends.append(len(found))
    words, columns = list(numbers), np.array(found, np.int32)
    rows, names = np.repeat(np.arange(len(ends) - 1, dtype=np.int32), np.diff(ends)), list(numbers)
    if pairs:  # Pairs are counted as integers, since most occur once and never need a name.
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
