"""How a trained model takes new rows: everything that lies between them and the network."""

from dataclasses import asdict, dataclass, field
from typing import Any

import numpy as np
from scipy import sparse
from torch import Tensor

from gnn_pl.data.features import FEATURES, Features, PixelFeatures, PlainFeatures
from gnn_pl.data.table.cells import Cells
from gnn_pl.data.table.encoder import Encoder
from gnn_pl.data.table.numbers import read_numbers
from gnn_pl.errors import InputError, some
from gnn_pl.schema import Inputs


@dataclass(eq=False)
class Intake:
    """
    Args:
        inputs: Unknown when the training rows came from a loader of the user's own.
        features: Encode an array of stored values.
        encoder: Encodes a table. Without one, a table has a column of numbers for each input.
        kept: The places of `inputs` among the `width` that the data had, if some were screened out.
    """

    inputs: Inputs | None = None
    features: Features = field(default_factory=PlainFeatures)
    encoder: Encoder | None = None
    kept: list[int] | None = None
    width: int | None = None

    @property
    def columns(self) -> list[str]:
        """Those that a table must have."""
        if self.encoder:
            return [column.name for column in self.encoder.columns]
        if not self.inputs:
            raise InputError("This model knows no names for its inputs, so it takes only arrays.")
        return list(self.inputs.names)

    def from_cells(self, cells: Cells) -> tuple[Tensor, np.ndarray | None]:
        """A batch and, if there are molecules, the rows in which RDKit rejected one."""
        absent = [name for name in self.columns if not cells.header.get(name)]
        if len(absent) > 1:  # A single one gets a suggestion, when it is looked for.
            source = cells.header.source
            raise InputError(f"{source} lacks columns that the model needs: {some(absent, 8)}.")
        if self.encoder:
            x, rejected = self.encoder.read(cells)
            return PlainFeatures()(x), rejected
        x = np.column_stack([read_numbers(cells, name) for name in self.columns])
        for row, column in np.argwhere(np.isnan(x))[:1]:
            raise cells.refusal(self.columns[column], row, "and this model takes no gaps. Fill it.")
        return self._from_values(x), None

    def from_array(self, x: Any) -> Tensor:
        """From rows as the data set stores them, with all of its inputs."""
        if self.inputs:
            if self.encoder and isinstance(self.features, PlainFeatures):
                raise InputError("This model reads columns by name. Give it a table, not an array.")
            width = self.width or len(self.inputs)
            if x.shape[1:] != self.inputs.image_shape and np.prod(x.shape[1:]) != width:
                raise InputError(f"x must be (rows, {width}), but is {x.shape}.")
            x = x.reshape(x.shape[0], width)
        if x.dtype.kind not in "buif" or not np.isfinite(x.data if sparse.issparse(x) else x).all():
            raise InputError("x must hold finite numbers. Fill or drop the other values.")
        return self._from_values(x if self.kept is None else x[:, self.kept])

    def _from_values(self, x: Any) -> Tensor:
        if isinstance(self.features, PixelFeatures) and x.dtype != np.uint8 and (x > 1).any():
            raise InputError("Pixels must be bytes, or numbers from 0 to 1. Scale them.")
        return self.features(x)

    def describe(self) -> dict[str, Any]:
        return vars(self) | {
            "inputs": self.inputs and asdict(self.inputs),
            "features": self.features.describe(),
            "encoder": self.encoder and self.encoder.describe(),
        }

    @classmethod
    def described(cls, about: dict[str, Any]) -> "Intake":
        return cls(
            about["inputs"] and Inputs(**about["inputs"]),
            FEATURES[about["features"]["name"]](**about["features"]["settings"]),
            about["encoder"] and Encoder.described(**about["encoder"]),
            about["kept"],
            about["width"],
        )
