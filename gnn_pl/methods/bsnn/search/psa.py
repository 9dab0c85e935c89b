"""PSA, the paper's parsimonious structure analysis."""

from dataclasses import dataclass
from typing import Any

import numpy as np
import torch
from scipy import sparse

from gnn_pl.core.errors import InputError, require, require_count, require_number
from gnn_pl.core.structure import Structure
from gnn_pl.data.disk import column_counts
from gnn_pl.data.rows import Rows
from gnn_pl.methods.bsnn.search.binary import binarize
from gnn_pl.methods.bsnn.search.expansion import attach_rare, expand
from gnn_pl.methods.bsnn.search.islands import MAX_MEMBERS, find_islands
from gnn_pl.methods.bsnn.search.latent_tree import LatentTree
from gnn_pl.methods.search import Search, require_memory

MAX_INPUTS = 50_000  # The table of pairs then takes 10 GB.
MAX_ROWS = 2**24  # float32 holds counts up to here exactly.
_MIN_SOURCES = 16
_MAX_PAIRED = 10_000  # Only this many sparse inputs are paired. Rarer ones join their latents.


@dataclass(kw_only=True, eq=False)
class PSA(Search):
    """Builds levels of latent variables over the inputs. It never looks at the targets.

    Args:
        top: Levels are stacked until one has at most this many units. By default 500, or a
            quarter of the inputs if that is less.
        density: The share of the level below that each unit reads. It reads at least 16.
        max_sources: The most units of the level below that a unit reads, whatever the density.
        delta: The margin in BIC by which two latents must beat one, to end an island of related
            inputs.
        max_island: The most members that an island grows to, from 3 to 15.
        em_steps: The most steps of EM on each level's whole tree.

    >>> from gnn_pl import Toy, find_structure
    >>> found = find_structure(PSA(), Toy().read()[0], progress=False)
    >>> found.groups()
    [[['x0', 'x1', 'x2']]]
    """

    kind = "tree"
    needs_targets = False

    top: int | None = None
    density: float = 0.05
    max_sources: int = 200
    delta: float = 3.0
    max_island: int = MAX_MEMBERS
    em_steps: int = 10

    def __post_init__(self) -> None:
        if self.top is not None:
            require_count("top", self.top)
        require_number("density", self.density, most=1)
        require_count("max_sources", self.max_sources)
        require_number("delta", self.delta)
        require_count("max_island", self.max_island, least=3)
        require(self.max_island <= MAX_MEMBERS, "max_island", self.max_island, "at most 15")
        require_count("em_steps", self.em_steps, least=0)

    def start(self, rows: Rows, seed: int) -> None:
        self._level, self._rare = binarize(rows.x), np.zeros(len(rows.inputs), bool)
        if sparse.issparse(rows.x) and len(rows.inputs) > _MAX_PAIRED:
            self._rare[np.argsort(-column_counts(self._level), stable=True)[_MAX_PAIRED:]] = True
        inputs = int((~self._rare).sum())
        require_psa_fits(rows.x[:, ~self._rare] if self._rare.any() else rows.x)
        self._top = self.choose_setting("top", min(max(inputs // 4, 1), 500))
        # Each level at least halves the width. Steps that are not needed do nothing.
        self.steps = max((inputs // self._top).bit_length(), 1)
        self._names = rows.inputs.names, rows.task.outputs
        self._parents: list[np.ndarray] = []
        self._blocks: list[sparse.csr_array] = []

    def step(self, index: int) -> None:
        x = self._level
        if self._blocks and x.shape[1] <= self._top:
            return
        rare = None if self._blocks or not self._rare.any() else x[:, self._rare]
        x = x if rare is None else x[:, ~self._rare]
        tree = LatentTree.link(find_islands(x, self.delta, self.max_island), x)
        tree.refine(x, self.em_steps)
        self._level = tree.complete(x)
        wanted = max(int(round(self.density * x.shape[1], 6)), _MIN_SOURCES)
        sources = min(wanted, self.max_sources, x.shape[1])
        block, parents = expand(x, self._level, tree.parents, sources), tree.parents
        if rare is not None:
            block, parents = attach_rare(block, parents, self._level, rare, self._rare)
        self._blocks.append(block)
        self._parents.append(parents)

    def result(self) -> Structure:
        blocks = {f"layer_{i + 1}": block for i, block in enumerate(self._blocks)}
        return Structure("tree", blocks, *self._names, parents=self._parents)

    def state_dict(self) -> dict[str, Any]:
        return {
            "parents": [torch.from_numpy(parents) for parents in self._parents],
            "matrices": [_to_tensors(matrix) for matrix in (*self._blocks, self._level)],
        }

    def load_state_dict(self, state: dict[str, Any]) -> None:
        self._parents = [parents.numpy() for parents in state["parents"]]
        *self._blocks, level = (_from_tensors(*matrix) for matrix in state["matrices"])
        self._level = level.astype(np.float32)


def require_psa_fits(x: Any) -> None:
    """Raise if the data has too many inputs or rows for PSA, or needs too much memory."""
    rows, inputs = x.shape
    if inputs > MAX_INPUTS or rows > MAX_ROWS:
        raise InputError(
            f"PSA counts every pair of inputs, and takes up to {MAX_INPUTS:,} inputs and "
            f"{MAX_ROWS:,} rows. This data has {inputs:,} and {rows:,}. Use fewer."
        )
    stored = x.nnz if sparse.issparse(x) else x.size / 2
    require_memory(4 * inputs**2 + 40 * stored, f"Use fewer inputs ({inputs:,}) or rows.")


def _to_tensors(matrix: sparse.csr_array) -> tuple[torch.Tensor, torch.Tensor, int]:
    return torch.from_numpy(matrix.indices), torch.from_numpy(matrix.indptr), int(matrix.shape[1])


def _from_tensors(indices: torch.Tensor, indptr: torch.Tensor, width: int) -> sparse.csr_array:
    content = np.ones(len(indices), bool), indices.numpy(), indptr.numpy()
    return sparse.csr_array(content, shape=(len(indptr) - 1, width))
