"""The base class of searches for a group network: its size, the relevance, and the objective J."""

from abc import abstractmethod
from collections.abc import Callable
from dataclasses import dataclass, replace

import numpy as np
import torch
from torch import Tensor

from gnn_pl.core.errors import require, require_count, require_number
from gnn_pl.core.structure import Structure
from gnn_pl.data import disk
from gnn_pl.data.rows import Rows
from gnn_pl.methods.group.search.objective import connecting_density, objective
from gnn_pl.methods.group.search.relevance import measure_relevance
from gnn_pl.methods.search import Search, require_memory

# With fewer inputs, sum(density ** 2), about outputs / inputs, would outweigh the fit.
_MIN_INPUTS_FOR_PENALTY = 200


@dataclass(kw_only=True, eq=False)
class GroupSearch(Search):
    """A search for a group network's mask. Settings left at `None` are chosen from the data.

    Args:
        neurons: The number of neurons. By default four for each input, from 32 to 256, or 512 with
            2,000 inputs or more.
        density_penalty: The paper's lambda. By default 1, or 0 with fewer than 200 inputs.
        bins: Each input's bins for measuring relevance. By default one per 200 rows, from 8 to 256.
        objective: A function to maximise in place of the paper's J. It takes the tensors `mask`,
            `(neurons + outputs, inputs + neurons)`, and `density` and `relevance`, both `(outputs,
            inputs)`. For `GradientSearch` it must be differentiable.

    Attributes:
        size, in_features, out_features: After `start`, the numbers of neurons, inputs and outputs.
        relevance: After `start`, the inputs' relevance. `relevance.overall` is `(outputs, inputs)`.

    >>> class NoShortcuts(GroupSearch):
    ...     def mask(self):
    ...         mask = self.allowed()
    ...         mask[self.size :, : self.in_features] = False
    ...         return mask
    >>> from gnn_pl import Toy, find_structure
    >>> found = find_structure(NoShortcuts(neurons=2), Toy().read()[0], progress=False)
    >>> found.connections
    11
    """

    kind = "group"
    reads_from_disk = True
    reads_extra_words = False

    neurons: int | None = None
    density_penalty: float | None = None
    bins: int | None = None
    objective: Callable[[Tensor, Tensor, Tensor], Tensor | float] | None = None

    def __post_init__(self) -> None:
        if self.neurons is not None:
            require_count("neurons", self.neurons)
        if self.density_penalty is not None:
            require_number("density_penalty", self.density_penalty)
        if self.bins is not None:
            require_count("bins", self.bins, least=2)
            require(self.bins <= 256, "bins", self.bins, "at most 256")
        custom = self.objective
        require(custom is None or callable(custom), "objective", custom, "a function")

    @abstractmethod
    def mask(self) -> np.ndarray:
        """Return the best mask so far, `(neurons + outputs, inputs + neurons)`."""

    def step(self, index: int) -> float | None:
        """Score the mask. A search that improves its mask step by step overrides this."""
        return self.score(self.mask())

    def bytes_per_bit(self) -> int:
        """Return the memory that the search needs for each entry of the mask."""
        return 40

    def start(self, rows: Rows, seed: int) -> None:
        self.seed, self.in_features = seed, len(rows.inputs)
        self.out_features = outputs = len(rows.task.outputs)
        default = min(max(4 * self.in_features, 32), 256) if self.in_features < 2000 else 512
        self.size: int = self.choose_setting("neurons", default)
        penalty = float(self.in_features >= _MIN_INPUTS_FOR_PENALTY)
        self.penalty = float(self.choose_setting("density_penalty", penalty))
        bins = self.choose_setting("bins", min(max(len(rows) // 200, 8), 256))
        bins = 2 if disk.is_sparse(rows.x) else bins
        tables = self.in_features * outputs * (4 * min(outputs, 64) + 32 * bins)
        bits = (self.size + outputs) * (self.in_features + self.size)
        require_memory(
            tables + bits * self.bytes_per_bit(),
            f"Lower search.neurons ({self.size:,}), or use fewer inputs ({self.in_features:,}) or "
            f"outputs ({outputs:,}).",
        )
        self.relevance = measure_relevance(rows, bins)

    def allowed(self, neurons: int | None = None) -> np.ndarray:
        """Return the fully wired mask, in which every unit reads all inputs and earlier neurons.

        Args:
            neurons: The number of neurons. By default the group's `size`.

        Returns:
            `(neurons + outputs, inputs + neurons)` of booleans.
        """
        neurons = neurons or self.size
        shape = neurons + self.out_features, self.in_features + neurons
        return np.tri(*shape, self.in_features - 1, dtype=bool)

    def score(self, mask: np.ndarray) -> float:
        """Return a mask's score by J, or by your `objective`. Higher is better.

        Args:
            mask: `(neurons + outputs, inputs + neurons)`, 1 where a connection exists.
        """
        return float(self._score(torch.tensor(mask, dtype=torch.float64)))

    def _score(self, mask: Tensor) -> Tensor:
        density = connecting_density(mask, self.in_features)
        if self.objective is None:
            return objective(density, self.relevance, self.penalty)
        relevance = torch.tensor(self.relevance.overall, dtype=mask.dtype)
        score = torch.as_tensor(self.objective(mask, density, relevance))
        require(score.numel() == 1 and not score.isnan(), "objective's result", score, "a number")
        return score

    def result(self) -> Structure:
        mask = self.mask()
        density = connecting_density(torch.tensor(mask, dtype=torch.float64), self.in_features)
        findings = {
            "objective": np.array(self.score(mask)),
            "relevance": self.relevance.overall,
            "density": density.float().numpy(),
        }
        return replace(Structure.from_mask(mask, self.in_features), findings=findings)
