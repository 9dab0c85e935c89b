"""The networks as scikit-learn estimators. They write no files."""

import os
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from dataclasses import dataclass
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
from gnn_pl.core.errors import InputError, require, require_choice
from gnn_pl.core.inputs import numbered
from gnn_pl.core.serialization import defaults_of
from gnn_pl.core.tasks import Task
from gnn_pl.core.tasks.classes import require_few_classes
from gnn_pl.data.datasets.in_memory import in_memory_data
from gnn_pl.data.io.cells import Cells, require_distinct_names
from gnn_pl.data.io.read_request import MAX_CELLS
from gnn_pl.data.preprocessing.scaling import MAX_DENSIFIED, are_counts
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
_ARGUMENT_OF_KEY = {
    "data.not_missing": "not_missing",
    "search.max_inputs": "max_inputs",
    "search.neurons": "neurons",
    "trainer.max_epochs": "max_epochs",
    "val_fraction": "validation_fraction",
}
_WIDEST_TABLE = 1000  # A sparse matrix with more columns may hold word counts.


@dataclass(kw_only=True, eq=False, repr=False)
class _Estimator(BaseEstimator):
    """The base of all the estimators, which take arrays, sparse matrices and DataFrames."""

    rule: str = "bp"
    ensemble: int | None = None
    max_inputs: int | None = None
    max_epochs: int | None = None
    batch_size: int | None = None
    lr: float | None = None
    weight_decay: float | None = None
    validation_fraction: float = UserData.val_fraction
    random_state: Any = 0

    def _search_and_network(self) -> tuple[Search, NetworkFactory]:
        raise NotImplementedError

    def _fit(self, X: Any, y: np.ndarray, task: Task, weights: Any, **settings: Any) -> Self:
        """Search and train. `settings` are further arguments of the data set."""
        require_choice("rule", self.rule, _RULES)
        x = self._validated(X, reset=True)
        check_consistent_length(X, y)
        seed = int(check_random_state(self.random_state).randint(2**31))
        settings |= self._settings("batch_size") | {"split_seed": seed}
        settings["val_fraction"] = _python_scalar(self.validation_fraction)
        with _estimator_errors(), quiet_lightning(), _restoring_seeds():
            if not sparse.issparse(x):
                x = Cells.of(x)
                self._had_text = not all(_holds_numbers(x[name]) for name in x.columns)
            data = in_memory_data(x, y, task, _sample_weights(weights, len(y)), **settings)
            search, network = self._search_and_network()
            sizes = self._settings("max_inputs", "ensemble")
            run = Run(data=data, search=search, seed=seed, progress=False, **sizes)
            training = self._settings("lr", "weight_decay", "max_epochs")
            self.model_ = run.fit(network, _RULES[self.rule](), **training)
            self.feature_importances_ = self._importances(data)
        return self

    def _settings(self, *names: str) -> dict[str, Any]:
        return {name: _python_scalar(getattr(self, name)) for name in names}

    def _feature_names(self) -> Any:
        return getattr(self, "feature_names_in_", numbered("x", self.n_features_in_))

    def _importances(self, data: UserData) -> np.ndarray:
        preprocessor = self.model_.preprocessor
        if preprocessor.kept is not None and preprocessor.inputs:
            data = data.select_named_inputs(preprocessor.inputs.names)
        found = rank_used_inputs(self.model_.network, data)[0]
        shares = {name: each.value / (1 + len(each.twins)) for name, each in found.items()}
        rises = np.clip([shares.get(name, 0.0) for name in self._feature_names()], 0, None)
        return np.asarray(rises / (rises.sum() or 1))

    def _validated(self, X: Any, reset: bool) -> Any:
        """Validate `X`, and return it as a CSR matrix or as a dictionary of columns."""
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
        return dict(zip(self._feature_names(), columns, strict=True))

    def _may_hold_text(self, X: Any) -> bool:
        return not sparse.issparse(X) and (self._had_text or getattr(X, "dtype", None) == "object")

    def __sklearn_tags__(self) -> Tags:
        tags = super().__sklearn_tags__()
        tags.input_tags.sparse = tags.input_tags.allow_nan = True
        return tags


def _stays_sparse(X: Any) -> bool:
    """Return whether a sparse matrix holds word counts, or is too large to read as a table."""
    if X.shape[1] <= _WIDEST_TABLE:
        return bool(X.shape[0] * X.shape[1] > MAX_CELLS)
    return X.shape[0] * X.shape[1] > MAX_DENSIFIED or are_counts(sparse.csr_array(X))


def _holds_numbers(column: Any) -> bool:
    return bool(pa.types.is_floating(column.type) or pa.types.is_integer(column.type))


def _sample_weights(weights: Any, rows: int) -> np.ndarray | None:
    if weights is None:
        return None
    weights = np.full(rows, weights) if np.isscalar(weights) else weights
    weights = check_array(weights, ensure_2d=False, dtype=np.float64, input_name="sample_weight")
    if weights.shape != (rows,) or (weights < 0).any() or not weights.any():
        raise InputError(f"sample_weight must be {rows} weights of 0 or more, and not all zero.")
    return np.asarray(weights)


def _python_scalar(setting: Any) -> Any:
    """Convert a NumPy scalar, which a parameter grid often holds, to a Python one."""
    return setting.item() if isinstance(setting, np.generic) else setting


@contextmanager
def _estimator_errors() -> Iterator[None]:
    """Make an `InputError` name the estimator's arguments, since its caller has no config keys."""
    try:
        yield
    except InputError as error:
        message = error.cause + " Fix or drop it in X." * bool(error.advice)
        for key, argument in _ARGUMENT_OF_KEY.items():
            message = message.replace(key, argument)
        error.args = (message,)
        raise


@contextmanager
def _restoring_seeds() -> Iterator[None]:
    """Restore the global generators and environment variables that Lightning seeds."""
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
        """Search for a structure, train a network on it, and return the estimator.

        Args:
            X: `(rows, inputs)`: an array with NaN where missing, a sparse matrix, or a DataFrame.
            y: `(rows,)` of classes.
            sample_weight: `(rows,)`, how much each row counts.
        """
        y = column_or_1d(_validated_targets(y, dtype=None), warn=True)
        check_classification_targets(y)
        self.classes_, numbers = np.unique(y, return_inverse=True)
        require_few_classes(len(self.classes_))
        task = Task("classes", tuple(map(str, self.classes_)))
        return self._fit(X, numbers, task, sample_weight, class_weights=self.class_weights)

    def predict_proba(self, X: Any) -> np.ndarray:
        """Return `(rows, classes)` of probabilities, in the order of `classes_`.

        Args:
            X: New rows, with the same columns as in `fit`.
        """
        x = self._validated(X, reset=False)
        with _estimator_errors():
            return self.model_.predict_proba(x)

    def predict(self, X: Any) -> np.ndarray:
        """Return each row's most likely class. With `class_weights`, rare classes are favoured.

        Args:
            X: New rows, with the same columns as in `fit`.
        """
        x = self._validated(X, reset=False)
        with _estimator_errors():
            return self.classes_[self.model_.outputs(x).argmax(1).numpy()]


@dataclass(kw_only=True, eq=False, repr=False)
class _Regressor(RegressorMixin, _Estimator):
    not_missing: Any = None

    def fit(self, X: Any, y: Any, sample_weight: Any = None) -> Self:
        """Search for a structure, train a network on it, and return the estimator.

        Args:
            X: `(rows, inputs)`: an array with NaN where missing, a sparse matrix, or a DataFrame.
            y: `(rows,)` or `(rows, targets)` of numbers.
            sample_weight: `(rows,)`, how much each row counts.
        """
        y = _validated_targets(y, dtype=np.float64)
        self._target_shape, y = y.shape[1:], y.reshape(len(y), -1)
        task = Task("regression", numbered("y", y.shape[1]))
        self._fit(X, y, task, sample_weight, not_missing=self.not_missing)
        if not isinstance(self, _GroupEstimator):
            # In float32 the last digits depend on the batch, which scikit-learn forbids.
            self.model_.network.double()
        return self

    def predict(self, X: Any) -> np.ndarray:
        """Return the predictions, as `(rows,)` or `(rows, targets)` like the `y` of `fit`.

        Args:
            X: New rows, with the same columns as in `fit`.
        """
        x = self._validated(X, reset=False)
        with _estimator_errors():
            return self.model_.predict(x).reshape(-1, *self._target_shape)

    def __sklearn_tags__(self) -> Tags:
        tags = super().__sklearn_tags__()
        tags.target_tags.multi_output = True
        return tags


def _validated_targets(y: Any, dtype: Any) -> np.ndarray:
    if y is None:
        raise InputError("This estimator requires y to be passed, but the target y is None.")
    if hasattr(y, "isna") and y.ndim == 1:  # scikit-learn makes floats of pandas' nullable types.
        if y.isna().any():
            raise InputError("y has missing values. Drop those rows.")
        y = np.asarray(y)
    return np.asarray(check_array(y, ensure_2d=False, dtype=dtype, input_name="y"))


@dataclass(kw_only=True, eq=False, repr=False)
class _GroupEstimator(_Estimator):
    neurons: int | None = None
    generations: int | None = None

    def _search_and_network(self) -> tuple[Search, NetworkFactory]:
        return MSBPSO(**self._settings("neurons", "generations")), GroupNetwork


@dataclass(kw_only=True, eq=False, repr=False)
class _BSNNEstimator(_Estimator):
    density: float = PSA.density
    head_width: int = defaults_of(BSNN)["head_width"]
    dropout: float = defaults_of(BSNN)["dropout"]

    def _search_and_network(self) -> tuple[Search, NetworkFactory]:
        return PSA(density=self.density), partial(BSNN, **self._settings("head_width", "dropout"))


@dataclass(kw_only=True, eq=False, repr=False)
class _AdditiveEstimator(_Estimator):
    members: int = InteractionSearch.members
    fields: int = InteractionSearch.fields
    field_size: int = InteractionSearch.field_size
    width: int = defaults_of(AdditiveNetwork)["width"]
    monotone: Any = None

    def _search_and_network(self) -> tuple[Search, NetworkFactory]:
        sizes = self._settings("members", "fields", "field_size")
        settings, signs = self._settings("width"), self.monotone
        if signs is not None:
            names = self._feature_names()
            if not isinstance(signs, Mapping):
                rule = f"a dictionary, or a sign for each of the {len(names)} columns"
                require(np.shape(signs) == (len(names),), "monotone", signs, rule)
                signs = dict(enumerate(signs))
            by_position = dict(enumerate(names))
            settings["monotone"] = {by_position.get(key, key): sign for key, sign in signs.items()}
            if len(classes := getattr(self, "classes_", np.zeros(0))) == 2:
                settings["positive"] = str(classes[1])
        return InteractionSearch(**sizes), partial(AdditiveNetwork, **settings)


@dataclass(kw_only=True, eq=False, repr=False)
class GroupNetworkClassifier(_GroupEstimator, _Classifier):
    """A classifier with a group network, whose connections MS-BPSO finds.

    Args:
        neurons, generations: As for `MSBPSO`.
        class_weights: Let rare classes count as much in the loss as common ones.
        rule: The training rule: `edpm`, or `bp` for plain backpropagation.
        ensemble: How many networks are averaged, as for `Run`.
        max_inputs: The most inputs that the network reads.
        max_epochs, batch_size, lr, weight_decay: Training settings. `None` chooses from the data.
        validation_fraction: The share of the rows on which the best epoch is chosen.
        random_state: The seed of the split, the search and the training.

    Attributes:
        model_: The `TrainedModel`. Every estimator has both attributes after `fit`.
        feature_importances_: `(inputs,)`, each column's share of the rise in validation loss when
            columns are shuffled.

    >>> x = np.random.default_rng(0).normal(size=(200, 3))
    >>> y = x[:, 0] > 0
    >>> GroupNetworkClassifier(max_epochs=10).fit(x, y).score(x, y) > 0.8
    True
    """

    rule: str = "edpm"


@dataclass(kw_only=True, eq=False, repr=False)
class GroupNetworkRegressor(_GroupEstimator, _Regressor):
    """A regressor for one target or several, with a group network wired by MS-BPSO.

    Args:
        neurons, generations: As for `MSBPSO`.
        not_missing: Real target values, such as -999, that look like codes for a missing value.
        rule, ensemble, max_inputs, max_epochs, batch_size: As for `GroupNetworkClassifier`.
        lr, weight_decay, validation_fraction, random_state: As for `GroupNetworkClassifier`.

    >>> x = np.random.default_rng(0).normal(size=(200, 3))
    >>> y = x[:, 0]
    >>> GroupNetworkRegressor(max_epochs=10).fit(x, y).score(x, y) > 0.8
    True
    """

    rule: str = "edpm"


@dataclass(kw_only=True, eq=False, repr=False)
class BSNNClassifier(_BSNNEstimator, _Classifier):
    """A classifier with a Backbone-Skippath network, whose connections PSA finds.

    Args:
        density: As for `PSA`.
        head_width, dropout: As for `BSNN`.
        class_weights: Let rare classes count as much in the loss as common ones.
        rule, ensemble, max_inputs, max_epochs, batch_size: As for `GroupNetworkClassifier`.
        lr, weight_decay, validation_fraction, random_state: As for `GroupNetworkClassifier`.

    >>> x = np.random.default_rng(0).normal(size=(200, 3))
    >>> y = x[:, 0] > 0
    >>> BSNNClassifier(max_epochs=10).fit(x, y).score(x, y) > 0.8
    True
    """


@dataclass(kw_only=True, eq=False, repr=False)
class BSNNRegressor(_BSNNEstimator, _Regressor):
    """A regressor for one target or several, with a Backbone-Skippath network wired by PSA.

    Args:
        density: As for `PSA`.
        head_width, dropout: As for `BSNN`.
        not_missing: Real target values, such as -999, that look like codes for a missing value.
        rule, ensemble, max_inputs, max_epochs, batch_size: As for `GroupNetworkClassifier`.
        lr, weight_decay, validation_fraction, random_state: As for `GroupNetworkClassifier`.

    >>> x = np.random.default_rng(0).normal(size=(200, 3))
    >>> y = x[:, 0]
    >>> BSNNRegressor(max_epochs=10).fit(x, y).score(x, y) > 0.8
    True
    """


@dataclass(kw_only=True, eq=False, repr=False)
class AdditiveClassifier(_AdditiveEstimator, _Classifier):
    """A classifier that sums small networks, each over a few columns that interact.

    Args:
        members, fields, field_size: As for `InteractionSearch`.
        width: As for `AdditiveNetwork`.
        monotone: Columns, by name or position, with 1 if the prediction may only rise as they grow
            and -1 if it may only fall. Or a sign or 0 for every column. For two classes, the
            prediction is the probability of `classes_[1]`.
        class_weights: Let rare classes count as much in the loss as common ones.
        rule, ensemble, max_inputs, max_epochs, batch_size: As for `GroupNetworkClassifier`.
        lr, weight_decay, validation_fraction, random_state: As for `GroupNetworkClassifier`.

    >>> x = np.random.default_rng(0).normal(size=(200, 3))
    >>> y = x[:, 0] > 0
    >>> AdditiveClassifier(max_epochs=10).fit(x, y).score(x, y) > 0.8
    True
    """


@dataclass(kw_only=True, eq=False, repr=False)
class AdditiveRegressor(_AdditiveEstimator, _Regressor):
    """A regressor for one target or several that sums small networks, each over a few columns.

    Args:
        members, fields, field_size: As for `InteractionSearch`.
        width: As for `AdditiveNetwork`.
        monotone: As for `AdditiveClassifier`.
        not_missing: Real target values, such as -999, that look like codes for a missing value.
        rule, ensemble, max_inputs, max_epochs, batch_size: As for `GroupNetworkClassifier`.
        lr, weight_decay, validation_fraction, random_state: As for `GroupNetworkClassifier`.

    >>> x = np.random.default_rng(0).normal(size=(200, 3))
    >>> y = x[:, 0]
    >>> AdditiveRegressor(max_epochs=10).fit(x, y).score(x, y) > 0.8
    True
    """
