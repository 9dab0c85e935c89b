"""The base of the data sets that a user supplies as a table or as arrays."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from typing import Any, ClassVar

import numpy as np
import torch
from scipy import sparse

from gnn_pl.core.privacy import rounded_span
from gnn_pl.data.audit import audit
from gnn_pl.data.disk import NamedColumns
from gnn_pl.data.io.options import as_list
from gnn_pl.data.module import DataModule
from gnn_pl.data.outliers import require_real_targets
from gnn_pl.data.preprocessing.preprocessor import Preprocessor
from gnn_pl.data.rows import Rows


@dataclass(kw_only=True, eq=False)
class UserData(DataModule):
    """A data set that is audited for problems, and whose defaults follow from its shape."""

    is_user_data: ClassVar[bool] = True
    has_config_keys: ClassVar[bool] = True  # Whether warnings may advise settings of `TableData`.

    batch_size: int | None = None
    not_missing: Sequence[Any] | str | None = None

    def check_targets(self, parts: Sequence[Rows]) -> None:
        y = np.concatenate([part.y for part in parts])
        require_real_targets(y, parts[0].task, as_list(self.not_missing))

    def find_warnings(self, train: Rows) -> list[str]:
        dense = not sparse.issparse(train.x)
        return self._audit(NamedColumns(train.inputs.names, train.x) if dense else {})

    def _audit(self, columns: Mapping[str, Any], dates: Sequence[str] = ()) -> list[str]:
        found = audit(self.train, self.val, self.test, columns, dates, as_list(self.not_missing))
        return [f"{cause} {advice * self.has_config_keys}".strip() for cause, advice in found]

    def fit_preprocessor(self, train: Rows) -> Preprocessor:
        fitted = replace(super().fit_preprocessor(train), not_missing=as_list(self.not_missing))
        if sparse.issparse(train.x):
            return fitted
        span = rounded_span(train.x.min(0).astype(float), train.x.max(0).astype(float))
        return replace(fitted, ranges=torch.tensor(np.array(span)))

    def training_batch_size(self) -> int:
        rows = self.training_rows
        size = 32 if rows < 2000 else 128 if rows < 200_000 else 512
        return self.batch_size or (2048 if self.overflow and rows >= 2_000_000 else size)
