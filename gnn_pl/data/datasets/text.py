"""The five text sets of Zhang, Zhao and LeCun (2015), as bags of words."""

import re
from collections.abc import Callable, Iterator
from dataclasses import dataclass, replace
from itertools import chain
from pathlib import Path
from typing import Any, ClassVar, cast

import numpy as np

from gnn_pl.core.errors import InputError, require_choice, require_count
from gnn_pl.core.inputs import Inputs
from gnn_pl.core.tasks import Task
from gnn_pl.data.datasets.download import DOWNLOAD_AGAIN, download_members, reading_published_file
from gnn_pl.data.disk import MatrixWriter
from gnn_pl.data.disk_cache import cached_matrix, stays_on_disk
from gnn_pl.data.disk_counts import read_counts, write_counts
from gnn_pl.data.io.delimited import all_rows
from gnn_pl.data.io.options import ReadOptions
from gnn_pl.data.io.read_request import ReadRequest
from gnn_pl.data.module import DataModule
from gnn_pl.data.preprocessing.count_matrix import (
    MIN_TERM_ROWS,
    CountMatrix,
    count_english_words,
    tokenize,
)
from gnn_pl.data.preprocessing.preprocessor import Preprocessor
from gnn_pl.data.preprocessing.scaling import CountScaling
from gnn_pl.data.preprocessing.text_column import MAX_EXTRA_TERMS, MAX_WORDS, EnglishWords
from gnn_pl.data.rows import Rows

MIRROR = "https://s3.amazonaws.com/fast-ai-nlp/"
CHECKSUMS = {
    "ag_news": "9a8c300eabb45750237fcc669f61cb8a3448f3ef6f6098e1ce340e444f6872be",
    "dbpedia": "42db5221ddedddb673a4cabcc5f3a7d869714c878bcfe4ba94b29d14aa38e417",
    "yelp_review_full": "56006b0a17a370f1e366504b1f2c3e3754e4a3dda17d3e718a885c552869a559",
    "yahoo_answers": "2d4277855faf8b35259009425fa8f7fe1888b5644b47165508942d000f4c96ae",
    "sogou_news": "6b77fc935561d339b82aa552d7e31ea59eff492a494920579b3ce70604efb5c2",
}
FILES = ("train.csv", "test.csv")


@dataclass(kw_only=True, eq=False)
class TextData(DataModule):
    """Documents from `train.csv` and `test.csv`: a class number from 1, then columns of text.

    Args:
        name: The data set, and its folder in `data_dir`.
        words: How many words to keep: those in the most training documents, without stop words.
        extra: How many pairs of neighbouring words, and rarer words, to keep beside those. By
            default 40,000, or none if `words` is below 10,000.
        labels: Use the labels of only this many documents, for training and validation. The
            other documents are `unlabelled`.
        on_disk: Keep the word counts in a file, and read a batch at a time. By default this
            is done if the two files have more than 256 MB.
        cache_dir: Where that file is kept for later runs. Without it, the file is temporary.
        data_dir, val_fraction, test_fraction, split_seed: As for `DataModule`.
        batch_size, folds, fold, class_weights: Likewise.

    >>> data = TextData(data_dir="sets", name="dbpedia")  # `setup()` downloads what is missing.
    >>> data.folder("dbpedia").as_posix()
    'sets/dbpedia'
    """

    epochs: ClassVar[int] = 3

    name: str = "ag_news"
    words: int = 10_000
    extra: int | None = None
    labels: int | None = None
    on_disk: bool | None = None
    cache_dir: Path | str | None = None
    val_fraction: float = 0.05

    def __post_init__(self) -> None:
        super().__post_init__()
        require_choice("name", self.name, CHECKSUMS)
        require_count("words", self.words)
        for name, least in {"extra": 0, "labels": 10}.items():
            if vars(self)[name] is not None:
                require_count(name, vars(self)[name], least)

    def training_batch_size(self) -> int:
        few = self.labels and len(self.train) < 2000
        return min(super().training_batch_size(), 32) if few else super().training_batch_size()

    @property
    def fewest_steps(self) -> int:
        return 400 if self.labels else 0  # Few labels need as many steps as a user's own texts get.

    def _extra(self) -> int:
        default = MAX_EXTRA_TERMS * (self.words >= MAX_WORDS and self.rules.counts_word_pairs)
        return default if self.extra is None else self.extra

    def read(self) -> tuple[Rows, Rows]:
        folder, url = self.folder(self.name), f"{MIRROR}{self.name}_csv.tgz"
        download_members(folder, FILES, url, CHECKSUMS[self.name], optional=["classes.txt"])
        counts, labels = self._count_words([(folder / name).absolute() for name in FILES])
        y, cut = np.concatenate(labels) - 1, len(labels[0])
        inputs = Inputs(cast(tuple[str, ...], counts.names), "words")
        rows = Rows(counts.x, y, inputs, Task("classes", _class_names(folder, y)))
        train = rows.subset(slice(cut))
        if self.labels and self.labels < cut:
            known = np.random.default_rng(self.split_seed).permutation(cut) < self.labels
            train, self.unlabelled = train.subset(known), train.subset(~known)
        return train, rows.subset(slice(cut, None))

    def _count_words(self, paths: list[Path]) -> tuple[CountMatrix, list[list[int]]]:
        """Return the word counts of all documents, and each file's class numbers."""
        pairs = MIN_TERM_ROWS * bool(self._extra())

        def documents() -> tuple[Iterator[str], list[list[int]]]:
            labels: list[list[int]] = [[] for _ in paths]
            return chain(*map(self._documents, paths, labels)), labels

        def build(writer: MatrixWriter) -> dict[str, Any]:
            texts, labels = documents()
            return write_counts(writer, tokenize(texts, english=True), pairs) | {"labels": labels}

        if stays_on_disk(self.on_disk, sum(path.stat().st_size for path in paths)):
            entry = cached_matrix(self.cache_dir, paths, (paths, pairs), build)
            return read_counts(entry), entry[1]["labels"]
        texts, labels = documents()
        return count_english_words(texts, pairs), labels

    def fit_inputs(self, train: Rows) -> Callable[[Rows], Rows]:
        seen = train.without_copies()
        seen = seen.joined(self.unlabelled) if self.unlabelled else seen
        counts = CountMatrix(seen.x, seen.inputs.names)
        words = tuple(counts.vocabulary(self.words, self._extra(), self.rules))
        if not words:
            raise InputError(
                f"The vocabulary is empty: the training documents in {self.folder(self.name)} hold "
                "only stop words. Check that the text follows the class number on each line."
            )
        return lambda rows: replace(
            rows,
            x=CountMatrix(rows.x, rows.inputs.names).only(words),
            inputs=Inputs(words, "words"),
        )

    def fit_preprocessor(self, train: Rows) -> Preprocessor:
        scaling = CountScaling.fit((train.joined(self.unlabelled) if self.unlabelled else train).x)
        words = EnglishWords("text", list(train.inputs.names), scaling.rarity)
        return Preprocessor(scaling=scaling, columns=[words])

    def _documents(self, path: Path, labels: list[int]) -> Iterator[str]:
        for label, text in read_documents(path):
            labels.append(label)
            # A line break is written as \n, except in AG News, where it is a lone backslash.
            yield text if self.name == "ag_news" else text.replace("\\n", " ")


def read_documents(path: Path) -> Iterator[tuple[int, str]]:
    """Yield each row's class number and text. Blank rows are skipped."""
    line = 0
    with reading_published_file():
        for line, (label, *text) in all_rows(
            ReadRequest(path, options=ReadOptions(separator="comma"))
        ):
            if not (text and re.fullmatch(r"0*[1-9][0-9]{0,3}", label.strip())):
                raise InputError(
                    f"Line {line} of {path} starts with {label[:30]!r}. A row is a class number "
                    "from 1, a comma, and text. There is no header."
                )
            yield int(label), " ".join(text)
        if not line:
            raise InputError(f"{path} has no rows.")


def _class_names(folder: Path, y: np.ndarray) -> tuple[str, ...]:
    path, classes = folder / "classes.txt", y.max() + 1
    if not path.exists():
        return tuple(str(number + 1) for number in range(classes))
    lines = path.read_text("utf-8-sig", errors="replace").splitlines()
    names = tuple(line.strip() for line in lines if line.strip())
    if len(names) < classes:
        raise InputError(
            f"{path} names {len(names)} classes, but a row has class {classes}. {DOWNLOAD_AGAIN}"
        )
    return names
