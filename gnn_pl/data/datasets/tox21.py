"""The Tox21 challenge: 12 assays of toxicity, with the challenge's own test set."""

import gzip
import logging
import zlib
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, replace
from io import StringIO
from pathlib import Path
from typing import ClassVar, TextIO, cast

import numpy as np
import torch
from scipy import io, sparse
from sklearn.impute import SimpleImputer

from gnn_pl.core.errors import InputError, require_choice, require_extra, require_number
from gnn_pl.core.inputs import Inputs, numbered
from gnn_pl.core.tasks import Task
from gnn_pl.data.copies import RowIdentity
from gnn_pl.data.datasets.download import DOWNLOAD_AGAIN, download, reading_published_file
from gnn_pl.data.io.cells import Cells
from gnn_pl.data.io.files import read_table
from gnn_pl.data.io.numbers import read_numbers
from gnn_pl.data.io.options import ReadOptions
from gnn_pl.data.io.read_request import ReadRequest
from gnn_pl.data.module import DataModule
from gnn_pl.data.preprocessing.count_matrix import CountMatrix
from gnn_pl.data.preprocessing.molecule_column import Molecule, MoleculeFeatures
from gnn_pl.data.preprocessing.preprocessor import Preprocessor
from gnn_pl.data.preprocessing.scaling import StandardScaling, signed_log
from gnn_pl.data.rows import Rows

MIRRORS = ("http://bioinf.jku.at/research/DeepTox/",)
CHECKSUMS = {
    "tox21.sdf.gz": "7d07358fa62655a8471f339dc6493fd852e9fbe0c079df57ba8cd2e5b2a803cf",
    "tox21_compoundData.csv": "5b54dd9a3fd7a928f6626ee42066683f597804573f8329bcff205e7f5895bca3",
}
ASSAYS = (
    *(f"NR.{name}" for name in ("AhR", "AR", "AR.LBD", "Aromatase", "ER", "ER.LBD", "PPAR.gamma")),
    *(f"SR.{name}" for name in ("ARE", "ATAD5", "HSE", "MMP", "p53")),
)
log = logging.getLogger(__name__)


@dataclass(kw_only=True, eq=False)
class Tox21Data(DataModule):
    """The base of both Tox21 data sets. The challenge's leaderboard rows are training rows.

    Args:
        target: One assay, such as `NR.AhR`. By default all 12.
        min_share: A fragment is kept if it is in more than this share of the training compounds.
    """

    epochs: ClassVar[int] = 15

    target: str | None = None
    min_share: float = 0.02
    val_fraction: float = 0.05

    def __post_init__(self) -> None:
        super().__post_init__()
        require_number("min_share", self.min_share, most=1)
        if self.target is not None:
            require_choice("target", self.target, ASSAYS)

    def fit_inputs(self, train: Rows) -> Callable[[Rows], Rows]:
        """Keep descriptors and common fragments, and fill missing values with training means."""
        counts = CountMatrix(train.x, train.inputs.names)
        kept = tuple(counts.descriptors_and_common_fragments(self.min_share, self.rules))
        filler = SimpleImputer(keep_empty_features=True).fit(counts.dense(kept))

        def filled(rows: Rows) -> Rows:
            x = filler.transform(CountMatrix(rows.x, rows.inputs.names).dense(kept))
            return replace(rows, x=x, inputs=Inputs(kept))

        return filled

    def fit_preprocessor(self, train: Rows) -> Preprocessor:
        # Rare fragments standardise to huge values, which tanh bounds.
        return Preprocessor(scaling=replace(StandardScaling.fit(train.x), squash=True))

    def compounds(self, x: sparse.csr_array, names: tuple[str, ...], y: np.ndarray) -> Rows:
        """Make rows for the chosen assays, with the log of each feature, as their sizes vary.

        Args:
            x, names: `(compounds, features)`, and the features' names.
            y: `(compounds, 12)` of 0, 1 and NaN.
        """
        x = sparse.csr_array((signed_log(x.data), x.indices, x.indptr), x.shape, np.float32)
        rows = Rows(x, y, Inputs(names), Task("labels", ASSAYS), lines=np.arange(len(y)))
        if self.target is None:
            return rows
        y = y[:, [ASSAYS.index(self.target)]]
        return replace(rows, y=y, task=Task("labels", (self.target,))).take(~np.isnan(y[:, 0]))

    def file(self, name: str) -> Path:
        """Return the path of one of the files, after downloading it if it is missing.

        Args:
            name: The file's published name.
        """
        return download(self.folder("tox21") / name, MIRRORS, CHECKSUMS.get(name))


@dataclass(kw_only=True, eq=False)
class Tox21(Tox21Data):
    """Tox21's 12 assays, with features that RDKit computes from the published structures.

    Args:
        cache_dir: Where the features are kept. Without it, they are computed each time.
        target: One assay, such as `NR.AhR`. By default all 12.
        min_share: A fragment is kept if it is in more than this share of the training compounds.
        data_dir, val_fraction, test_fraction, split_seed: As for `DataModule`.
        batch_size, folds, fold, class_weights: Likewise.

    >>> data = Tox21(data_dir="sets", target="NR.AhR")  # `setup()` downloads what is missing.
    >>> data.folder("tox21").as_posix()
    'sets/tox21'
    """

    cache_dir: Path | str | None = None

    def fit_inputs(self, train: Rows) -> Callable[[Rows], Rows]:
        filled = super().fit_inputs(train)
        features = list(filled(train.take(slice(1))).inputs.names)
        self._molecule = Molecule("smiles", features, torch.zeros(0), torch.zeros(0))
        if self.rules.names_fragments:
            molecules = MoleculeFeatures(
                train.x, train.inputs.names, self._records[train.lines], self.rules
            )
            self._molecule.fit_fragments(molecules, len(train))
        inputs = Inputs(self._molecule.labels or tuple(features))
        return lambda rows: replace(filled(rows), inputs=inputs)

    def identity(self, rows: Rows) -> RowIdentity:
        return RowIdentity(
            [MoleculeFeatures(rows.x, rows.inputs.names, self._records[rows.lines])], rows.y
        )

    def fit_preprocessor(self, train: Rows) -> Preprocessor:
        fitted = super().fit_preprocessor(train)
        scaling = cast(StandardScaling, fitted.scaling)
        molecule = replace(self._molecule, mean=scaling.mean, scale=scaling.scale)
        for name in ("features", "labels", "patterns") if self.kept is not None else ():
            if whole := getattr(molecule, name):
                setattr(molecule, name, type(whole)(whole[i] for i in np.asarray(self.kept)))
        return replace(fitted, columns=[molecule])

    def read(self) -> tuple[Rows, Rows]:
        require_extra("chem", "rdkit")
        from gnn_pl.data.preprocessing.descriptors import describe_molecules

        table, structures = self.file("tox21_compoundData.csv"), self.file("tox21.sdf.gz")
        cells = read_published_table(table, ("set", *ASSAYS))
        y, sets = read_labels(cells), cells.labels("set")
        if unknown := set(sets) - {"training", "validation", "test"}:
            raise InputError(f"{table} has the set {min(unknown)!r}. {DOWNLOAD_AGAIN}")
        with open_text(structures) as file:
            records = file.read().split("$$$$\n")[:-1]
        in_test = sets == "test"
        if len(records) != len(y) or in_test.all() or not in_test.any():
            raise InputError(
                f"{table} has {len(y):,} rows, {in_test.sum():,} of them for testing, and "
                f"{structures.name} has {len(records):,} molecules. One of them is cut off.",
                DOWNLOAD_AGAIN,
            )
        cache = Path(self.cache_dir).expanduser() if self.cache_dir else None
        x, names = describe_molecules(records, cache, self.rules.strips_salts, self.rules)
        if rejected := np.count_nonzero(np.diff(x.indptr) == 0):
            log.warning(
                "RDKit rejected %d of %d molecules. They get mean features.", rejected, len(y)
            )
        self._records = np.array(records, object)
        rows = self.compounds(x, names, y)
        in_test = in_test[np.asarray(rows.lines)]
        return rows.take(~in_test), rows.take(in_test)


@dataclass(kw_only=True, eq=False)
class Tox21DeepTox(Tox21Data):
    """Tox21 with DeepTox's features, as in the paper: 801 dense and the common sparse ones.

    Args:
        target: One assay, such as `NR.AhR`. By default all 12.
        min_share: A fragment is kept if it is in more than this share of the training compounds.
        data_dir, val_fraction, test_fraction, split_seed: As for `DataModule`.
        batch_size, folds, fold, class_weights: Likewise.

    >>> data = Tox21DeepTox(data_dir="sets")  # `setup()` downloads what is missing.
    >>> data.folder("tox21").as_posix()
    'sets/tox21'
    """

    min_share: float = 0.05

    def read(self) -> tuple[Rows, Rows]:
        train, test = self._read_part("train"), self._read_part("test")
        if train.inputs != test.inputs:
            raise InputError(
                f"The training and test files in {self.folder('tox21')} differ in "
                f"their columns. {DOWNLOAD_AGAIN}"
            )
        return train, test

    def _read_part(self, part: str) -> Rows:
        labels, dense = (self.file(f"tox21_{kind}_{part}.csv.gz") for kind in ("labels", "dense"))
        y, cells = read_labels(read_published_table(labels, ASSAYS)), read_published_table(dense)
        names = list(cells.columns)[1:]  # The first column names the compounds.
        with reading_published_file():
            descriptors = np.column_stack([read_numbers(cells, name) for name in names])
        with open_text(self.file(f"tox21_sparse_{part}.mtx.gz")) as file:
            fragments = io.mmread(StringIO(file.read()), spmatrix=False)
        if not len(y) == len(descriptors) == fragments.shape[0]:
            raise InputError(
                f"{labels} and the two files of features beside it differ in length.",
                DOWNLOAD_AGAIN,
            )
        x = sparse.hstack([sparse.csr_array(descriptors), fragments], format="csr")
        return self.compounds(x, (*names, *numbered("sparse_", fragments.shape[1])), y)


@contextmanager
def open_text(path: Path) -> Iterator[TextIO]:
    """Open a gzipped text file. A parsing error in the block becomes one that names the file."""
    try:
        with gzip.open(path, "rt", encoding="utf-8-sig") as file:
            yield file
    except (gzip.BadGzipFile, EOFError, zlib.error, ValueError) as error:
        raise InputError(
            f"{path} is cut off, or is not the published file. {DOWNLOAD_AGAIN}"
        ) from error


def read_published_table(path: Path, names: Sequence[str] = ()) -> Cells:
    """Read one of the CSV files, and check that it has these columns."""
    options = ReadOptions(separator="comma", decimal="point", header=1)
    with reading_published_file():
        cells = read_table(ReadRequest(path, names, options))
        if absent := [name for name in names if not cells.header.get(name)]:
            raise InputError(f'{path} has no comma-separated column "{absent[0]}" under a header.')
    return cells


def read_labels(cells: Cells) -> np.ndarray:
    """Return `(compounds, 12)` of 0, 1 and NaN."""
    with reading_published_file():
        y = np.array([read_numbers(cells, name) for name in ASSAYS], np.float32).T
        for row, assay in np.argwhere((y != 0) & (y != 1) & ~np.isnan(y))[:1]:
            raise cells.cell_error(ASSAYS[assay], row, "and a label must be 0, 1 or NA.")
    return y
