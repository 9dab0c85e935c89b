"""Where EDPM perturbs a batch: at the input, or at the output of a submodule."""

from collections.abc import Callable, Iterator
from contextlib import AbstractContextManager, contextmanager, nullcontext
from typing import Any

import torch
from torch import Tensor, nn

from gnn_pl.core.errors import InputError
from gnn_pl.core.sparse_batch import is_sparse, with_values
from gnn_pl.core.tasks.losses import full_precision


class InputPerturbation:
    """Evaluates `loss(x)` at the input `x`, and at a perturbed input.

    `tracked_loss` sets `values`, the tensors to perturb, and `leaves`, which get their gradients.
    """

    def __init__(self, loss: Callable[[Tensor], Tensor], x: Tensor) -> None:
        self.loss, self.x, self.rows = loss, x, len(x)

    def clean_loss(self) -> Tensor:
        """Return the mean loss without a perturbation."""
        return self.loss(self.x).mean()

    def tracked_loss(self) -> Tensor:
        """Return the same loss, in a graph that leads back to `leaves`."""
        if not self.x.is_floating_point():
            raise InputError(
                f"EDPM cannot perturb an input of {self.x.dtype}. For token ids, name the "
                'embedding: harden(module, loss, at="embedding").'
            )
        # On sparse input only the stored entries are perturbed.
        x = self.x.detach().to_sparse_coo().coalesce() if is_sparse(self.x) else self.x.detach()
        leaf = (x.values() if x.is_sparse else x).detach().requires_grad_()
        self.values, self.leaves = [x], [leaf]
        return self.perturbed_loss([with_values(x, leaf) if x.is_sparse else leaf])

    def backward_context(self) -> AbstractContextManager[Any]:
        """Return the context for the backward pass that follows `tracked_loss`."""
        return nullcontext()

    def perturbed_loss(self, values: list[Tensor]) -> Tensor:
        """Return the mean loss at the perturbed `values`."""
        if self.x.grad_fn:  # Let the gradient reach the layers that computed x.
            return self.loss(values[0] + (self.x - self.x.detach())).mean()
        return self.loss(values[0]).mean()


class OutputPerturbation:
    """As `InputPerturbation`, for each output of a submodule that `loss()` calls.

    The perturbation is added to the output, so that the layers before it learn from both passes.
    """

    def __init__(self, loss: Callable[[], Tensor], submodule: nn.Module, rows: int = 1) -> None:
        self.loss, self.submodule, self.rows = loss, submodule, rows
        self.values: list[Tensor] = []
        self.leaves: list[Tensor] = []

    def clean_loss(self) -> Tensor:
        return self.loss().mean()

    def tracked_loss(self) -> Tensor:
        with self._adding(self._new_leaf):
            loss = self.clean_loss()
        if not self.leaves:
            raise InputError("The loss never calls the submodule given as at=. Name another.")
        return loss

    def backward_context(self) -> AbstractContextManager[Any]:
        """Raise if the submodule runs again in the backward pass, where it would be unperturbed."""

        def refuse(*_: Any) -> None:
            raise InputError(
                "The submodule given as at= lies inside an activation checkpoint, whose second "
                "run would miss EDPM's step. Name a submodule outside it."
            )

        return self.submodule.register_forward_hook(refuse)

    def perturbed_loss(self, values: list[Tensor]) -> Tensor:
        steps = (after - before for after, before in zip(values, self.values, strict=True))
        with self._adding(lambda _: next(steps)):
            return self.clean_loss()

    def _new_leaf(self, output: Any) -> Tensor:
        if not (isinstance(output, Tensor) and output.is_floating_point() and output.ndim > 1):
            raise InputError("The submodule given as at= must return one tensor of floats.")
        self.values.append(output.detach().to(full_precision(output)))
        self.leaves.append(torch.zeros_like(self.values[-1], requires_grad=True))
        return self.leaves[-1]

    @contextmanager
    def _adding(self, step: Callable[[Tensor], Tensor]) -> Iterator[None]:
        with self.submodule.register_forward_hook(lambda _, __, y: step(y).add(y).to(y.dtype)):
            yield
