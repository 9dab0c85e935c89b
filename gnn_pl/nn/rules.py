"""The interface of a learning rule, and plain backpropagation."""

from abc import ABC, abstractmethod

from torch import Tensor, nn

from gnn_pl.core.tasks.losses import Energy


class Rule(nn.Module, ABC):
    """Turns a batch into a loss for any network. Keep state in buffers, which are checkpointed.

    >>> class Worst(Rule):
    ...     def forward(self, network, energy, x, y):
    ...         return energy(network(x), y).max(), {}
    >>> import torch
    >>> from gnn_pl import Task
    >>> network, x, y = nn.Linear(3, 2), torch.randn(8, 3), torch.arange(8) % 2
    >>> loss, logged = Worst()(network, Task("classes", ("a", "b")).loss, x, y)
    >>> loss.shape, list(logged)
    (torch.Size([]), [])
    """

    @abstractmethod
    def forward(
        self, network: nn.Module, energy: Energy, x: Tensor, y: Tensor
    ) -> tuple[Tensor, dict[str, Tensor]]:
        """Return the loss to backpropagate, and scalars to log as `train/<name>`.

        Args:
            network: Maps `(rows, inputs)` to `(rows, outputs)`.
            energy: The task's loss. `energy(network(x), y)` has one value for each row.
            x: `(rows, inputs)`, dense or torch sparse.
            y: The encoded targets: `(rows,)` of class numbers, or `(rows, targets)`.
        """


class BP(Rule):
    """Plain backpropagation of the task's mean loss.

    >>> import torch
    >>> from gnn_pl import Task
    >>> network, x, y = nn.Linear(3, 2), torch.randn(8, 3), torch.arange(8) % 2
    >>> loss, logged = BP()(network, Task("classes", ("a", "b")).loss, x, y)
    >>> loss.shape, list(logged)
    (torch.Size([]), [])
    """

    def forward(
        self, network: nn.Module, energy: Energy, x: Tensor, y: Tensor
    ) -> tuple[Tensor, dict[str, Tensor]]:
        return energy(network(x), y).mean(), {}
