"""Climbing J by its gradient, which the paper thought out of reach for a binary mask."""

from dataclasses import dataclass
from typing import Any

import numpy as np
import torch
from torch import Tensor

from gnn_pl.core.errors import require, require_count, require_flag, require_number
from gnn_pl.data.rows import Rows
from gnn_pl.methods.group.search.base import GroupSearch
from gnn_pl.methods.group.search.budget import keep_highest, require_budget

_HEAD_START = 3.0


@dataclass(kw_only=True, eq=False)
class GradientSearch(GroupSearch):
    """One logit for each connection: a binary mask forwards, the sigmoid's gradient backwards.

    Args:
        connections: How many the mask keeps. By default a third of those allowed. Left free, J
            would keep too few to train well.
        generations: The number of Adam's steps.
        specialize: Start each neuron in the service of one output. From an even start all neurons
            get much the same gradient. This reaches a higher J, and trains to a lower accuracy.
        lr: Adam's rate at the start. It falls to 0 in a line.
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
        self._budget = self.choose_setting(
            "connections", max(int(allowed.sum()) // 3, len(allowed))
        )
        require_budget(self._budget, allowed)
        self._allowed = torch.from_numpy(allowed)
        self.logits = self._first_logits().requires_grad_()
        self.optimizer = torch.optim.Adam(
            [self.logits], self.lr, eps=1e-20, maximize=True, fused=True
        )
        self.best, self.best_score = torch.zeros(allowed.shape, dtype=torch.bool), -np.inf

    def step(self, index: int) -> float:
        self.optimizer.param_groups[0]["lr"] = self.lr * (1 - index / self.steps)
        chosen = self._choose()
        mask = chosen.float().requires_grad_()
        score = self._score(mask)
        require(score.requires_grad, "objective", self.objective, "in torch, to have a gradient")
        if score.item() > self.best_score:
            self.best, self.best_score = chosen, score.item()
        (slope,) = torch.autograd.grad(score, mask)
        chance = self.logits.detach().sigmoid()
        self.logits.grad = slope * chance * (1 - chance) * self._allowed
        self.optimizer.step()
        return self.best_score

    def _first_logits(self) -> Tensor:
        neurons, generator = self.size, torch.Generator().manual_seed(self.seed)
        logits = torch.zeros(self._allowed.shape)
        if self.specialize:
            logits[neurons:] = logits[:, self.in_features :] = -_HEAD_START
            each = torch.arange(neurons)
            logits[neurons + each % self.out_features, self.in_features + each] = _HEAD_START
        return logits + 0.1 * torch.randn(logits.shape, generator=generator)

    def _choose(self) -> Tensor:
        return torch.from_numpy(
            keep_highest(self.logits.detach().numpy(), self._allowed.numpy(), self._budget)
        )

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
