"""Maximising the paper's objective J by gradient ascent on a binary mask."""

from dataclasses import dataclass
from typing import Any

import numpy as np
import torch
from torch import Tensor

from gnn_pl.core.errors import require, require_count, require_flag, require_number
from gnn_pl.data.rows import Rows
from gnn_pl.methods.group.search.base import GroupSearch
from gnn_pl.methods.group.search.budget import keep_highest, require_budget

_SPECIALIZED_LOGIT = 3.0


@dataclass(kw_only=True, eq=False)
class GradientSearch(GroupSearch):
    """Learns a logit for each connection, with a straight-through estimator for the mask.

    Args:
        connections: How many the mask keeps. By default a third of those allowed. Without a fixed
            number, J would keep too few to train well.
        generations: The number of Adam steps.
        specialize: Start with each neuron connected to one output, so that the neurons get
            different gradients. This reaches a higher J, but trains to a lower accuracy.
        lr: Adam's initial learning rate. It decays linearly to 0.
        neurons, density_penalty, bins, objective: As for `GroupSearch`.

    >>> from gnn_pl import Toy, find_structure
    >>> search = GradientSearch(connections=50, generations=5)
    >>> found = find_structure(search, Toy().read()[0], progress=False)
    >>> found.connections
    50
    """

    connections: int | None = None
    generations: int = 500
    lr: float = 0.1
    specialize: bool = False

    def __post_init__(self) -> None:
        super().__post_init__()
        if self.connections is not None:
            require_count("connections", self.connections)
        require_count("generations", self.generations)
        require_number("lr", self.lr)
        require_flag("specialize", self.specialize)

    def bytes_per_bit(self) -> int:
        return 80

    def start(self, rows: Rows, seed: int) -> None:
        super().start(rows, seed)
        self.steps, allowed = self.generations, self.allowed()
        default = max(int(allowed.sum()) // 3, len(allowed))
        self._budget = self.choose_setting("connections", default)
        require_budget(self._budget, allowed)
        self._allowed = torch.from_numpy(allowed)
        self.logits = self._initial_logits().requires_grad_()
        self.optimizer = torch.optim.Adam(
            [self.logits], self.lr, eps=1e-20, maximize=True, fused=True
        )
        self.best, self.best_score = torch.zeros(allowed.shape, dtype=torch.bool), -np.inf

    def step(self, index: int) -> float:
        self.optimizer.param_groups[0]["lr"] = self.lr * (1 - index / self.steps)
        chosen = self._binary_mask()
        mask = chosen.float().requires_grad_()
        score = self._score(mask)
        require(score.requires_grad, "objective", self.objective, "in torch, to have a gradient")
        if score.item() > self.best_score:
            self.best, self.best_score = chosen, score.item()
        (gradient,) = torch.autograd.grad(score, mask)
        probability = self.logits.detach().sigmoid()
        self.logits.grad = gradient * probability * (1 - probability) * self._allowed
        self.optimizer.step()
        return self.best_score

    def _initial_logits(self) -> Tensor:
        neurons, generator = self.size, torch.Generator().manual_seed(self.seed)
        logits = torch.zeros(self._allowed.shape)
        if self.specialize:
            logits[neurons:] = logits[:, self.in_features :] = -_SPECIALIZED_LOGIT
            each = torch.arange(neurons)
            logits[neurons + each % self.out_features, self.in_features + each] = _SPECIALIZED_LOGIT
        return logits + 0.1 * torch.randn(logits.shape, generator=generator)

    def _binary_mask(self) -> Tensor:
        logits = self.logits.detach().numpy()
        return torch.from_numpy(keep_highest(logits, self._allowed.numpy(), self._budget))

    def mask(self) -> np.ndarray:
        return self.best.numpy()

    def state_dict(self) -> dict[str, Any]:
        return {
            "logits": self.logits.detach(),
            "optimizer": self.optimizer.state_dict(),
            "best": self.best,
            "best_score": self.best_score,
        }

    def load_state_dict(self, state: dict[str, Any]) -> None:
        self.logits.detach().copy_(state["logits"])
        self.optimizer.load_state_dict(state["optimizer"])
        self.best, self.best_score = state["best"], state["best_score"]
