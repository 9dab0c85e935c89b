"""The networks as scikit-learn estimators. They write no files."""

import os
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from dataclasses import dataclass, replace
from functools import partial
from typing import Any, Self

import numpy as np
import pyarrow as pa
from pytorch_lightning.utilities.seed import isolate_rng
from scipy import sparse
from sklearn.base import BaseEstimator, ClassifierMixin, RegressorMixin
from sklearn.utils import Tags, check_array, check_consistent_length, check_random_state
from sklearn.utils.multiclass import check_classification_targets
from sklearn.utils.validation import check_is_fitted, column_or_1d, validate_data

from gnn_pl.analysis.importance import rank_used_inputs
from gnn_pl.core.errors import InputError, require, require_choice, without_keys
from gnn_pl.core.inputs import Inputs, numbered
from gnn_pl.core.serialization import defaults_of
from gnn_pl.core.tasks import Task
from gnn_pl.core.tasks.classes import require_few_classes
from gnn_pl.data.column_data import ColumnData, ParsedColumns
from gnn_pl.data.io.cells import Cells, require_distinct_names
from gnn_pl.data.io.read_request import MAX_CELLS
from gnn_pl.data.preprocessing.kind_detection import kind_of
from gnn_pl.data.preprocessing.scaling import MAX_DENSIFIED, are_counts
from gnn_pl.data.rows import Rows
from gnn_pl.data.user_data import UserData
from gnn_pl.lightning.quiet import quiet_lightning
from gnn_pl.methods.additive.network import AdditiveNetwork
from gnn_pl.methods.additive.search import InteractionSearch
from gnn_pl.methods.bsnn.network import BSNN
from gnn_pl.methods.bsnn.search.psa import PSA
from gnn_pl.methods.catalog import NetworkFactory
from gnn_pl.methods.group.network import GroupNetwork
from gnn_pl.methods.group.search.swarm import MSBPSO
from gnn_pl.methods.search import Search
from gnn_pl.nn.edpm import EDPM
from gnn_pl.nn.rules import BP
from gnn_pl.runs.run import Run

_RULES = {"edpm": EDPM, "bp": BP}
_FEWEST_ROWS = 5
_WIDEST_TABLE = 1000  # Columns. A sparse matrix with more may hold the counts of words.
_MOST_COPIES = 4  # Of an average row. Larger weights are met by drawing rows more or less often.


@dataclass(kw_only=True, eq=False)
class _GivenRows(UserData):
    rows: Rows

    def read(self) -> tuple[Rows, Rows]:
        return self.rows, self.rows.take(slice(0))  # Testing is the caller's business.


@dataclass(kw_only=True, eq=False)
class _GivenColumns(_GivenRows, ColumnData):
    pass


@dataclass(kw_only=True, eq=False, repr=False)
class _Estimator(BaseEstimator):
    """What they all share. They take arrays, sparse matrices and DataFrames."""

    rule: str = "bp"
    ensemble: int | None = None
    max_inputs: int | None = None
    max_epochs: int | None = None
    batch_size: int | None = None
    lr: float | None = None
    weight_decay: float | None = None
    validation_fraction: float = UserData.val_fraction
    random_state: Any = 0

    def _wiring(self) -> tuple[Search, NetworkFactory]:
        raise NotImplementedError

    def _fit(
        self, X: Any, y: np.ndarray, task: Task, weights: Any, class_weights: bool = False
    ) -> Self:
        require_choice("rule", self.rule, _RULES)
        x = self._checked(X, reset=True)
        check_consistent_length(X, y)
        with without_keys(), quiet_lightning():
            return self._fit_rows(x, y, task, _weights(weights, len(y)), class_weights)

    def _fit_rows(
        self, x: Any, y: np.ndarray, task: Task, weights: np.ndarray | None, class_weights: bool
    ) -> Self:
        if (count := len(y) if weights is None else np.count_nonzero(weights)) < _FEWEST_ROWS:
            raise InputError(f"Fitting needs {_FEWEST_ROWS} rows, but n_samples={count}.")
        if sparse.issparse(x):
            kind, rows = _GivenRows, replace(Rows.from_arrays(x, y, task.kind), task=task)
        else:
            cells = Cells.of(x)
            kinds = {name: kind_of(cells, name) for name in cells.columns}
            types = [cells[name].type for name in kinds]
            self._had_text = not all(
                pa.types.is_floating(t) or pa.types.is_integer(t) for t in types
            )
            columns = {name: (kind, kind.parse(cells, name)) for name, kind in kinds.items()}
            kind, rows = (
                _GivenColumns,
                Rows(ParsedColumns.of(cells, columns), y, Inputs(()), task),
            )
        rows = _counted(rows, weights)
        seed = int(check_random_state(self.random_state).randint(2**31))
        data = kind(
            rows=rows,
            val_fraction=_plain(self.validation_fraction),
            split_seed=seed,
            batch_size=_plain(self.batch_size),
            class_weights=class_weights,
            not_missing=getattr(self, "not_missing", None),
        )
        search, network = self._wiring()
        run = Run(data=data, search=search, max_inputs=self.max_inputs, seed=seed, progress=False)
        run = replace(run, ensemble=_plain(self.ensemble))
        settings = {
            name: _plain(getattr(self, name)) for name in ("lr", "weight_decay", "max_epochs")
        }
        with _own_seed():
            self.model_ = run.fit(network, _RULES[self.rule](), **settings)
            self.feature_importances_ = self._importances(data)
        return self

    def _importances(self, data: UserData) -> np.ndarray:
        inputs, count = self.model_.preprocessor.inputs, self.n_features_in_
        data = (
            data
            if self.model_.preprocessor.kept is None or not inputs
            else data.select_named_inputs(inputs.names)
        )
        found = rank_used_inputs(self.model_.network, data)[0]
        names = getattr(self, "feature_names_in_", None) if data.train.inputs.columns else None
        shares = {name: own.value / (1 + len(own.twins)) for name, own in found.items()}
        rises = np.clip(
            [shares.get(n, 0.0) for n in (numbered("x", count) if names is None else names)],
            0,
            None,
        )
        return np.asarray(rises / (rises.sum() or 1))

    def _checked(self, X: Any, reset: bool) -> Any:
        """A CSR matrix, or a dictionary of columns."""
        if not reset:
            check_is_fitted(self)
        by_name = reset or bool(self.model_.preprocessor.columns)
        if hasattr(X, "columns") and by_name:
            require_distinct_names(map(str, getattr(X, "column_names", X.columns)))
            validate_data(self, X, reset=reset, skip_check_array=True)
            is_arrow = isinstance(X, pa.Table | pa.RecordBatch)
            columns = X.columns if is_arrow else [X[name] for name in X.columns]
        elif by_name and not reset and self._may_hold_text(X):
            # The values of a DataFrame with categories or dates.
            columns = list(
                validate_data(self, X, reset=False, dtype=None, ensure_all_finite=False).T
            )
        else:
            finite: Any = "allow-nan" if by_name else True
            X = validate_data(self, X, reset=reset, accept_sparse="csr", ensure_all_finite=finite)
            if not by_name or (reset and sparse.issparse(X) and _stays_sparse(X)):
                return X
            columns = list((X.toarray() if sparse.issparse(X) else X).T)
        names = getattr(self, "feature_names_in_", numbered("x", len(columns)))
        return dict(zip(names, columns, strict=True))

    def _may_hold_text(self, X: Any) -> bool:
        return not sparse.issparse(X) and (self._had_text or getattr(X, "dtype", None) == "object")

    def __sklearn_tags__(self) -> Tags:
        tags = super().__sklearn_tags__()
        tags.input_tags.sparse = tags.input_tags.allow_nan = True
        return tags


def _stays_sparse(X: Any) -> bool:
    """A sparse matrix is read as the dense one would be, unless it is too large, or holds words."""
    if X.shape[1] <= _WIDEST_TABLE:
        return bool(X.shape[0] * X.shape[1] > MAX_CELLS)
    return X.shape[0] * X.shape[1] > MAX_DENSIFIED or are_counts(sparse.csr_array(X))


def _weights(weights: Any, rows: int) -> np.ndarray | None:
    if weights is None:
        return None
    weights = np.full(rows, weights) if np.isscalar(weights) else weights
    weights = check_array(weights, ensure_2d=False, dtype=np.float64, input_name="sample_weight")
    if weights.shape != (rows,) or (weights < 0).any() or not weights.any():
        raise InputError(f"sample_weight must be {rows} weights of 0 or more, and not all zero.")
    return np.asarray(weights)


def _counted(rows: Rows, weights: np.ndarray | None) -> Rows:
    """scikit-learn asks that a whole weight be the same as so many copies, in whatever order."""
    if (
        weights is not None
        and not (weights % 1).any()
        and weights[weights > 0].mean() <= _MOST_COPIES
    ):
        rows, weights = rows.take(np.repeat(np.arange(len(rows)), weights.astype(int))), None
    if weights is not None:
        return replace(rows, weights=weights).take(weights > 0)
    random = np.random.default_rng(0)
    if not isinstance(rows.x, ParsedColumns):
        keys = sparse.csr_array(rows.x) @ random.random(rows.x.shape[1])
    else:
        each = (np.unique(rows.x.values(name), return_inverse=True)[1] for name in rows.x.columns)
        keys = sum(random.random() * ranks for ranks in each)
    keys = np.c_[keys, rows.y]
    return rows.take(np.argsort(np.unique(keys, axis=0, return_inverse=True)[1], kind="stable"))


def _plain(setting: Any) -> Any:
    """A grid of settings often holds NumPy's numbers."""
    return setting.item() if isinstance(setting, np.generic) else setting


@contextmanager
def _own_seed() -> Iterator[None]:
    """Lightning seeds every generator, and leaves the seed for later Trainers to find."""
    before = {name: os.environ.get(name) for name in ("PL_GLOBAL_SEED", "PL_SEED_WORKERS")}
    try:
        with isolate_rng(include_cuda=False):
            yield
    finally:
        for name in before:
            os.environ.pop(name, None)
        os.environ.update({name: value for name, value in before.items() if value is not None})


@dataclass(kw_only=True, eq=False, repr=False)
class _Classifier(ClassifierMixin, _Estimator):
    class_weights: bool = False

    def fit(self, X: Any, y: Any, sample_weight: Any = None) -> Self:
        """Search and train. Returns the estimator.

        Args:
            X: `(rows, inputs)`: an array with NaN for gaps, a sparse matrix, or a DataFrame.
            y: `(rows,)` of classes.
            sample_weight: `(rows,)`, how much each row counts.
        """
        y = column_or_1d(_targets(y, dtype=None), warn=True)
        check_classification_targets(y)
        self.classes_, numbers = np.unique(y, return_inverse=True)
        require_few_classes(len(self.classes_))
        task = Task("classes", tuple(map(str, self.classes_)))
        return self._fit(X, numbers, task, sample_weight, self.class_weights)

    def predict_proba(self, X: Any) -> np.ndarray:
        """`(rows, classes)`, in the order of `classes_`.

        Args:
            X: With the columns that `fit` had.
        """
        x = self._checked(X, reset=False)
        with without_keys():
            return self.model_.predict_proba(x)

    def predict(self, X: Any) -> np.ndarray:
        """`(rows,)`, the likeliest classes. With `class_weights`, rare ones are favoured.

        Args:
            X: With the columns that `fit` had.
        """
        x = self._checked(X, reset=False)
        with without_keys():
            return self.classes_[self.model_.outputs(x).argmax(1).numpy()]


@dataclass(kw_only=True, eq=False, repr=False)
class _Regressor(RegressorMixin, _Estimator):
    not_missing: Any = None

    def fit(self, X: Any, y: Any, sample_weight: Any = None) -> Self:
        """Search and train. Returns the estimator.

        Args:
            X: `(rows, inputs)`: an array with NaN for gaps, a sparse matrix, or a DataFrame.
            y: `(rows,)` or `(rows, targets)` of numbers.
            sample_weight: `(rows,)`, how much each row counts.
        """
        y = _targets(y, dtype=np.float64)
        self._target_shape, y = y.shape[1:], y.reshape(len(y), -1)
        self._fit(X, y, Task("regression", numbered("y", y.shape[1])), sample_weight)
        if not isinstance(self, _Group):
            # In float32 the last digits depend on the batch, which scikit-learn forbids.
            self.model_.network.double()
        return self

    def predict(self, X: Any) -> np.ndarray:
        """`(rows,)` or `(rows, targets)`, as `y` was.

        Args:
            X: With the columns that `fit` had.
        """
        x = self._checked(X, reset=False)
        with without_keys():
            return self.model_.predict(x).reshape(-1, *self._target_shape)

    def __sklearn_tags__(self) -> Tags:
        tags = super().__sklearn_tags__()
        tags.target_tags.multi_output = True
        return tags


def _targets(y: Any, dtype: Any) -> np.ndarray:
    if y is None:
        raise InputError("This estimator requires y to be passed, but the target y is None.")
    if hasattr(y, "isna") and y.ndim == 1:  # scikit-learn makes floats of pandas' nullable types.
        if y.isna().any():
            raise InputError("y has gaps. Drop those rows.")
        y = np.asarray(y)
    return np.asarray(check_array(y, ensure_2d=False, dtype=dtype, input_name="y"))


@dataclass(kw_only=True, eq=False, repr=False)
class _Group(_Estimator):
    neurons: int | None = None
    generations: int | None = None

    def _wiring(self) -> tuple[Search, NetworkFactory]:
        return MSBPSO(
            neurons=_plain(self.neurons), generations=_plain(self.generations)
        ), GroupNetwork


@dataclass(kw_only=True, eq=False, repr=False)
class _Tree(_Estimator):
    density: float = PSA.density
    head_width: int = defaults_of(BSNN)["head_width"]
    dropout: float = defaults_of(BSNN)["dropout"]

    def _wiring(self) -> tuple[Search, NetworkFactory]:
        network = partial(BSNN, head_width=_plain(self.head_width), dropout=_plain(self.dropout))
        return PSA(density=self.density), network


@dataclass(kw_only=True, eq=False, repr=False)
class _Terms(_Estimator):
    members: int = InteractionSearch.members
    fields: int = InteractionSearch.fields
    field_size: int = InteractionSearch.field_size
    width: int = defaults_of(AdditiveNetwork)["width"]
    monotone: Any = None

    def _wiring(self) -> tuple[Search, NetworkFactory]:
        sizes = {name: _plain(getattr(self, name)) for name in ("members", "fields", "field_size")}
        settings, signs = {"width": _plain(self.width)}, self.monotone
        if signs is not None:
            names = getattr(self, "feature_names_in_", numbered("x", self.n_features_in_))
            if not isinstance(signs, Mapping):
                rule = f"a dictionary, or a sign for each of the {len(names)} columns"
                require(np.shape(signs) == (len(names),), "monotone", signs, rule)
                signs = dict(enumerate(signs))
            by_place = dict(enumerate(names))
            settings["monotone"] = {by_place.get(key, key): sign for key, sign in signs.items()}
            if len(classes := getattr(self, "classes_", np.zeros(0))) == 2:
                settings["positive"] = str(classes[1])
        return InteractionSearch(**sizes), partial(AdditiveNetwork, **settings)


@dataclass(kw_only=True, eq=False, repr=False)
class GroupNetworkClassifier(_Group, _Classifier):
    """A group network wired by MS-BPSO, for classes.

    Args:
        neurons, generations: As for `MSBPSO`.
        class_weights: Let rare classes count as much in the loss as common ones.
        rule: `edpm` or `bp`.
        ensemble: How many networks are averaged, as for `Run`.
        max_inputs: The most inputs that the network reads.
        max_epochs, batch_size, lr, weight_decay: Of the training. `None` follows from the data.
        validation_fraction: The share of the rows on which the epoch is chosen.
        random_state: Of the split, the search and the training.

    Attributes:
        model_: After `fit`, the `TrainedModel`.
        feature_importances_: `(inputs,)`, each column's share of the rise in validation loss when
            columns are shuffled.

    >>> x = np.random.default_rng(0).normal(size=(200, 3))
    >>> y = x[:, 0] > 0
    >>> GroupNetworkClassifier(max_epochs=10).fit(x, y).score(x, y) > 0.8
    True
    """

    rule: str = "edpm"


@dataclass(kw_only=True, eq=False, repr=False)
class GroupNetworkRegressor(_Group, _Regressor):
    """A group network wired by MS-BPSO, for one numeric target or several.

    Args:
        neurons, generations: As for `MSBPSO`.
        not_missing: Targets such as -999 that look like a code for a gap, and are real.
        rule: `edpm` or `bp`.
        ensemble: How many networks are averaged, as for `Run`.
        max_inputs: The most inputs that the network reads.
        max_epochs, batch_size, lr, weight_decay: Of the training. `None` follows from the data.
        validation_fraction: The share of the rows on which the epoch is chosen.
        random_state: Of the split, the search and the training.

    Attributes:
        model_: After `fit`, the `TrainedModel`.
        feature_importances_: `(inputs,)`, each column's share of the rise in validation loss when
            columns are shuffled.

    >>> x = np.random.default_rng(0).normal(size=(200, 3))
    >>> y = x[:, 0]
    >>> GroupNetworkRegressor(max_epochs=10).fit(x, y).score(x, y) > 0.8
    True
    """

    rule: str = "edpm"


@dataclass(kw_only=True, eq=False, repr=False)
class BSNNClassifier(_Tree, _Classifier):
    """A Backbone-Skippath network wired by PSA, for classes.

    Args:
        density: As for `PSA`.
        head_width, dropout: As for `BSNN`.
        class_weights: Let rare classes count as much in the loss as common ones.
        rule: `edpm` or `bp`.
        ensemble: How many networks are averaged, as for `Run`.
        max_inputs: The most inputs that the network reads.
        max_epochs, batch_size, lr, weight_decay: Of the training. `None` follows from the data.
        validation_fraction: The share of the rows on which the epoch is chosen.
        random_state: Of the split, the search and the training.

    Attributes:
        model_: After `fit`, the `TrainedModel`.
        feature_importances_: `(inputs,)`, each column's share of the rise in validation loss when
            columns are shuffled.

    >>> x = np.random.default_rng(0).normal(size=(200, 3))
    >>> y = x[:, 0] > 0
    >>> BSNNClassifier(max_epochs=10).fit(x, y).score(x, y) > 0.8
    True
    """


@dataclass(kw_only=True, eq=False, repr=False)
class BSNNRegressor(_Tree, _Regressor):
    """A Backbone-Skippath network wired by PSA, for one numeric target or several.

    Args:
        density: As for `PSA`.
        head_width, dropout: As for `BSNN`.
        not_missing: Targets such as -999 that look like a code for a gap, and are real.
        rule: `edpm` or `bp`.
        ensemble: How many networks are averaged, as for `Run`.
        max_inputs: The most inputs that the network reads.
        max_epochs, batch_size, lr, weight_decay: Of the training. `None` follows from the data.
        validation_fraction: The share of the rows on which the epoch is chosen.
        random_state: Of the split, the search and the training.

    Attributes:
        model_: After `fit`, the `TrainedModel`.
        feature_importances_: `(inputs,)`, each column's share of the rise in validation loss when
            columns are shuffled.

    >>> x = np.random.default_rng(0).normal(size=(200, 3))
    >>> y = x[:, 0]
    >>> BSNNRegressor(max_epochs=10).fit(x, y).score(x, y) > 0.8
    True
    """


@dataclass(kw_only=True, eq=False, repr=False)
class AdditiveClassifier(_Terms, _Classifier):
    """A sum of small terms, over columns that act together, for classes.

    Args:
        members, fields, field_size: As for `InteractionSearch`.
        width: As for `AdditiveNetwork`.
        monotone: Columns, by name or position, with 1 if the prediction may only rise as they grow
            and -1 if it may only fall. Or a sign or 0 for every column. For two classes, the
            prediction is the probability of `classes_[1]`.
        class_weights: Let rare classes count as much in the loss as common ones.
        rule: `edpm` or `bp`.
        ensemble: How many networks are averaged, as for `Run`.
        max_inputs: The most inputs that the network reads.
        max_epochs, batch_size, lr, weight_decay: Of the training. `None` follows from the data.
        validation_fraction: The share of the rows on which the epoch is chosen.
        random_state: Of the split, the search and the training.

    Attributes:
        model_: After `fit`, the `TrainedModel`.
        feature_importances_: `(inputs,)`, each column's share of the rise in validation loss when
            columns are shuffled.

    >>> x = np.random.default_rng(0).normal(size=(200, 3))
    >>> y = x[:, 0] > 0
    >>> AdditiveClassifier(max_epochs=10).fit(x, y).score(x, y) > 0.8
    True
    """


@dataclass(kw_only=True, eq=False, repr=False)
class AdditiveRegressor(_Terms, _Regressor):
    """A sum of small terms, over columns that act together, for one numeric target or several.

    Args:
        members, fields, field_size: As for `InteractionSearch`.
        width: As for `AdditiveNetwork`.
        monotone: Columns, by name or position, with 1 if the prediction may only rise as they grow
            and -1 if it may only fall. Or a sign or 0 for every column. For two classes, the
            prediction is the probability of `classes_[1]`.
        not_missing: Targets such as -999 that look like a code for a gap, and are real.
        rule: `edpm` or `bp`.
        ensemble: How many networks are averaged, as for `Run`.
        max_inputs: The most inputs that the network reads.
        max_epochs, batch_size, lr, weight_decay: Of the training. `None` follows from the data.
        validation_fraction: The share of the rows on which the epoch is chosen.
        random_state: Of the split, the search and the training.

    Attributes:
        model_: After `fit`, the `TrainedModel`.
        feature_importances_: `(inputs,)`, each column's share of the rise in validation loss when
            columns are shuffled.

    >>> x = np.random.default_rng(0).normal(size=(200, 3))
    >>> y = x[:, 0]
    >>> AdditiveRegressor(max_epochs=10).fit(x, y).score(x, y) > 0.8
    True
    """
