"""`Mender`, a denoiser that goes in front of a model."""

from typing import Any, NamedTuple, Self

import numpy as np
import torch
from torch import Tensor

from gnn_pl.core.errors import InputError
from gnn_pl.core.torch_private import Conversion, HookedModule, State
from gnn_pl.mending import familiarity, plain
from gnn_pl.mending.fitting import MAX_FIT_ROWS, fit_clean_model
from gnn_pl.mending.model import CleanModel
from gnn_pl.mending.sampling import as_numbers, sample_rows

_PLAIN_VALUES = 2**20  # The most values in one call of `plain.mend`, which needs 100 bytes each.
_NOTICEABLE = 0.02  # A change above this share of the clean range counts as a repair.


class Inspection(NamedTuple):
    """What a `Mender` did to some rows, and which of them are out of distribution.

    Attributes:
        mended: The repaired rows, in the shape that they were given in.
        share: `(rows,)`, the share of a row's values that moved by over 2% of the clean range.
        unfamiliar: `(rows,)` of text: what a row has that makes it unlike any clean row, such as
            "no more structure than pure noise", or an empty string.
    """

    mended: Tensor
    share: np.ndarray
    unfamiliar: np.ndarray


class Mender(HookedModule):
    """Repairs noisy rows or images, after seeing only clean ones.

    It learns which inputs predict each other, and is never told where a pixel lies. It replaces
    outliers and missing values, filters out noise, and sharpens blur. A row that looks clean passes
    unchanged. It has no parameters, and passes gradients through as if it were the identity.

    An unfitted `Mender()` loads the `state_dict` of a fitted one.

    >>> waves = torch.sin(torch.linspace(0, 6, 64) + 7 * torch.rand(500, 1))
    >>> mender = Mender().fit(waves)
    >>> spiked = waves[:1].clone()
    >>> spiked[0, ::9] = 1.5
    >>> bool((mender(spiked) - waves[:1]).abs().max() < 0.2)
    True
    """

    order: Tensor

    def __init__(self) -> None:
        super().__init__()
        for name in CleanModel._fields:
            self.register_buffer(name, torch.zeros(0, dtype=torch.int32))

    @property
    def size(self) -> int:
        """The number of weights in its means, regressions and principal components."""
        clean = self.clean_model
        return sum(part.numel() for part in (clean.closeness, clean.regression, clean.bases))

    def fit(self, x: Any) -> Self:
        """Learn what clean rows look like, from a random sample of up to 6,000. No labels are used.

        Args:
            x: A tensor or an array of shape `(rows, ...)`, a `Dataset`, or an iterable of batches
                such as a `DataLoader`. Of a batch that is a tuple, a list or a dictionary,
                the first entry is taken. Give the values as the mender will get them later.

        Returns:
            This mender.

        Raises:
            InputError: If there are under 100 rows, under 16 inputs that vary, over 200,000
                inputs, or values that are not finite.
        """
        device = self.order.device
        with torch.device("cpu"), torch.autocast("cpu", enabled=False):
            clean = fit_clean_model(sample_rows(x, MAX_FIT_ROWS))
        for name, part in clean._asdict().items():
            setattr(self, name, _stored(part).to(device))
        return self

    def forward(self, x: Any) -> Any:
        """Repair a batch.

        Args:
            x: A tensor or an array of shape `(rows, ...)`, with as many values in a row as in
                `fit`. NaN, infinity and values far outside the clean range count as missing.

        Returns:
            A tensor or an array like `x`. Floats keep their dtype, and integers become float32.

        Raises:
            InputError: If the mender is not fitted, or the rows have the wrong size.
        """
        from gnn_pl.mending import kernel

        if not isinstance(x, Tensor):
            return self.forward(self._as_tensor(x)).numpy(force=True)
        clean, rows = self.clean_model, self._as_rows(x)
        with torch.autocast(x.device.type, enabled=False):
            # An exported mender is plain torch, so that it runs without this package.
            if x.is_cpu and not (torch.compiler.is_exporting() or torch.jit.is_tracing()):
                mended = kernel.mend(rows, list(clean))[0]
            elif torch.compiler.is_compiling() or torch.jit.is_tracing():
                mended = plain.mend(rows, clean)[0]
            elif not len(x):
                mended = rows
            else:
                blocks = rows.split(max(_PLAIN_VALUES // rows.shape[1], 1))
                mended = torch.cat([plain.mend(block, clean)[0] for block in blocks])
        mended = mended.reshape(x.shape).to(x.dtype if x.is_floating_point() else torch.float32)
        if x.dtype == torch.float64:  # Untouched values keep their precision.
            mended = torch.where(mended == x.float(), x.detach(), mended)
        return mended + (x - x.detach()).nan_to_num(0) if x.requires_grad else mended

    @torch.no_grad()
    def inspect(self, x: Any) -> Inspection:
        """Repair a batch, and report how much changed and which rows are unlike any clean row.

        Args:
            x: A tensor or an array of shape `(rows, ...)`, as for `forward`.

        Returns:
            An `Inspection`, with the repaired rows and two findings for each.
        """
        x = x if isinstance(x, Tensor) else self._as_tensor(x)
        clean, rows, mended = self.clean_model, self._as_rows(x), self(x)
        noticeable = _NOTICEABLE * clean.span[clean.order.argsort()]
        share = 1 - ((mended.flatten(1) - rows).abs() <= noticeable).float().mean(1)
        reasons = [familiarity.reasons(clean, block) for block in rows.split(64) if len(block)]
        return Inspection(mended, share.cpu().numpy(), np.concatenate([np.zeros(0, str), *reasons]))

    @property
    def clean_model(self) -> CleanModel:
        """The fitted parameters: each input's neighbours, the fields, and the thresholds."""
        if not self.order.shape[0]:
            raise InputError("This mender has not been fitted. Call fit with clean rows first.")
        return CleanModel(*(getattr(self, name) for name in CleanModel._fields))

    def _as_tensor(self, x: Any) -> Tensor:
        return torch.tensor(as_numbers(x), device=self.order.device)

    def _as_rows(self, x: Tensor) -> Tensor:
        inputs = self.order.shape[0]
        if x.dim() < 2 or x.shape[1:].numel() != inputs:
            raise InputError(
                f"This mender was fitted on rows of {inputs:,} values, so it needs a batch of "
                f"shape (rows, {inputs:,}) or of images of that size, but got {tuple(x.shape)}."
            )
        return x.detach().flatten(1).float()

    def _before_conversion(self, convert: Conversion) -> Conversion:
        """Move to the model's device, but stay in float32: half precision is too coarse."""
        return lambda part: part.to(convert(part[:0]).device)

    def _before_loading(self, state: State, prefix: str) -> State:
        """Validate the state's shapes and indices, and resize the buffers to match."""
        if all(prefix + name in state for name in CleanModel._fields):
            clean = CleanModel(*(_stored(state[prefix + name]) for name in CleanModel._fields))
            if len(clean.order) and not clean.is_consistent():
                raise InputError("The mender's state is damaged: its parts do not fit together.")
            for name, part in clean._asdict().items():
                setattr(self, name, torch.empty_like(part, device=self.order.device))
        return state


def _stored(part: Tensor) -> Tensor:
    return part.to(torch.float32 if part.is_floating_point() else torch.int64).contiguous()
