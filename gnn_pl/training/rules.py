"""The interface of a learning rule, and plain backpropagation."""

from abc import ABC, abstractmethod

from torch import Tensor, nn

from gnn_pl.tasks import Energy


class Rule(nn.Module, ABC):
    """Turns a batch into a loss, for any network. Keep state in buffers: they are checkpointed."""

    @abstractmethod
    def forward(
        self, network: nn.Module, energy: Energy, x: Tensor, y: Tensor
    ) -> tuple[Tensor, dict[str, Tensor]]:
        """The loss to backpropagate, and scalars to log as `train/<name>`.

        Args:
            energy: The task's loss. `energy(network(x), y)` has one value for each row.
        """


class BP(Rule):
    """Backpropagation of the mean energy."""

    def forward(
        self, network: nn.Module, energy: Energy, x: Tensor, y: Tensor
    ) -> tuple[Tensor, dict[str, Tensor]]:
        return energy(network(x), y).mean(), {}
