"""Counting the words of more documents than fit in memory, with the same result as in memory.

Memory holds the distinct words, the pairs that are kept, and a few numbers for each document.
"""

from array import array
from collections import defaultdict
from collections.abc import Iterable, Iterator
from itertools import count
from tempfile import TemporaryFile
from typing import Any

import numpy as np
from scipy import sparse

from gnn_pl.data import disk
from gnn_pl.data.disk import MatrixWriter, RecordFile, RecordWriter, block_slices
from gnn_pl.data.disk_cache import Entry
from gnn_pl.data.preprocessing.count_matrix import CountMatrix

_KEY_COUNT = np.dtype([("key", "i8"), ("count", "i8")])
_BYTES_PER_WORD = 16  # Sizes the blocks: a word gives two keys of 8 bytes.


def write_counts(
    writer: MatrixWriter, documents: Iterable[list[str]], pairs: int
) -> dict[str, Any]:
    """Write each document's counts as a sparse row, and return what `read_counts` needs.

    A word has the key `rank * (words + 1)`, where `rank` is its place in alphabetical order. A pair
    adds the second word's rank and 1. So sorting the keys sorts the names.

    Args:
        documents: The words of each document.
        pairs: Keep the pairs of neighbouring words that occur this often. 0 keeps none.
    """
    with TemporaryFile(dir=writer.folder) as first, TemporaryFile(dir=writer.folder) as second:
        numbered, words = _number_words(RecordWriter(first, writer.folder), documents)
        order = sorted(range(len(words)), key=words.__getitem__)
        ranks = np.argsort(order)
        keys = np.arange(len(words)) * (len(words) + 1)
        if pairs:
            counts = RecordWriter(second, writer.folder)
            keys = np.sort(np.r_[keys, _frequent_pairs(counts, numbered, ranks, pairs)])
        for height, singles, doubles in _key_blocks(numbered, ranks):
            rows, found = np.hstack([singles, doubles])
            distinct, places = np.unique(found, return_inverse=True)  # Sorted keys search faster.
            columns = np.searchsorted(keys, distinct).clip(max=len(keys) - 1)[places]
            known = keys[columns] == found
            content = np.ones(known.sum(), np.float32), (rows[known], columns[known])
            writer.append(sparse.csr_array(content, shape=(height, len(keys))))
    return {"words": [words[number] for number in order], "keys": keys}


def read_counts(entry: Entry) -> CountMatrix:
    """Return the counts of a cache entry, with their names in a compact array of strings."""
    x, kept = entry
    words = np.array(kept["words"], np.dtypes.StringDType())
    first, second = np.divmod(kept["keys"], len(words) + 1)
    names: Any = words[first] + np.append(np.array([""], words.dtype), " " + words)[second]
    return CountMatrix(x, names)


def _number_words(
    writer: RecordWriter, documents: Iterable[list[str]]
) -> tuple[RecordFile, list[str]]:
    """Write each document as the numbers of its words, and return the word for each number."""
    numbers: dict[str, int] = defaultdict(count().__next__)
    found, lengths = array("i"), array("q")
    for words in documents:
        found.extend(map(numbers.__getitem__, words))
        lengths.append(len(words))
        if len(found) * _BYTES_PER_WORD > disk.BLOCK_BYTES:
            writer.append_records(np.array(found), np.array(lengths))
            del found[:], lengths[:]
    writer.append_records(np.array(found), np.array(lengths))
    return writer.records(), list(numbers)


def _key_blocks(
    numbered: RecordFile, ranks: np.ndarray
) -> Iterator[tuple[int, np.ndarray, np.ndarray]]:
    """Yield each block's height, and `(2, n)` of rows and keys for its words and for its pairs."""
    lengths = np.diff(numbered.starts)
    for block in block_slices(lengths * _BYTES_PER_WORD):
        words = ranks[numbered.read(np.arange(block.start, block.stop))]
        rows = np.repeat(np.arange(height := block.stop - block.start), lengths[block])
        keys, first = words * (len(ranks) + 1), np.flatnonzero(rows[1:] == rows[:-1])
        yield (
            height,
            np.stack([rows, keys]),
            np.stack([rows[first], keys[first] + words[first + 1] + 1]),
        )


def _frequent_pairs(
    writer: RecordWriter, numbered: RecordFile, ranks: np.ndarray, least: int
) -> np.ndarray:
    """Return the keys of the pairs that occur at least `least` times.

    Most pairs occur once, so their counts do not fit in memory. Each block's counts are written in
    buckets by key, and then one bucket is summed at a time.
    """
    buckets = min(int(numbered.starts[-1]) * _BYTES_PER_WORD // disk.BLOCK_BYTES + 1, 256)
    for _, _, (_, keys) in _key_blocks(numbered, ranks):
        keys, counts = np.unique(keys, return_counts=True)
        bucket = keys % 65_521 % buckets  # The prime spreads the pairs that share a word.
        records = np.rec.fromarrays([keys, counts], _KEY_COUNT)[np.argsort(bucket)]
        writer.append_records(np.asarray(records), np.bincount(bucket, minlength=buckets))
    counted, frequent = writer.records(), []
    for number in range(buckets):
        records = counted.read(np.arange(number, len(counted.starts) - 1, buckets))
        keys, places = np.unique(records["key"], return_inverse=True)
        frequent.append(keys[np.bincount(places, records["count"]) >= least])
    return np.concatenate(frequent)
