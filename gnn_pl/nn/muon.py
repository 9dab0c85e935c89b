"""Muon (Jordan et al. 2024), for matrices and for stacks of them."""

from collections.abc import Callable, Iterable
from functools import partial
from typing import Any

import torch
from torch import Tensor, nn

from gnn_pl.core import ranks
from gnn_pl.nn.layers import SparseLinear

_COEFFICIENTS = 3.4445, -4.775, 2.0315  # Of the Newton-Schulz polynomial, from Jordan et al.
_ITERATIONS = 2
_UPDATE_RMS = 0.2  # AdamW's typical update, so that a learning rate means the same for both.
_MOMENTUM, _BETA2 = 0.9, 0.999
_MIN_SHARED = 100_000  # Weights. For fewer, sending a share takes longer than computing it.


class Muon(torch.optim.Optimizer):
    """An optimiser that orthogonalises each matrix's update, and trains other weights as AdamW.

    Unlike `torch.optim.Muon`, it takes stacks of matrices, and does not cast them to bfloat16.

    Args:
        matrices: The weights whose updates are orthogonalised: a matrix `(rows, columns)`, a stack
            `(bundles, rows, columns)`, or the four-dimensional weight of a convolution.
        others: The weights that get AdamW's update, such as biases and the output layer.
        lr: The learning rate, on AdamW's scale.
        weight_decay: The decoupled weight decay, as in AdamW.
        momentum: The decay rate of the running mean of the gradients.

    >>> layer = nn.Linear(3, 2)
    >>> optimizer = Muon([layer.weight], [layer.bias], lr=0.1)
    >>> for _ in range(30):
    ...     optimizer.zero_grad()
    ...     (loss := layer(torch.eye(3)).sub(5).square().mean()).backward()
    ...     _ = optimizer.step()
    >>> loss.item() < 9
    True
    """

    # If set, the ranks split the work on each large stack. Their gradients must be the same.
    shares_work = False

    def __init__(
        self,
        matrices: Iterable[Tensor],
        others: Iterable[Tensor] = (),
        lr: float = 0.008,
        weight_decay: float = 0.1,
        momentum: float = _MOMENTUM,
    ) -> None:
        groups: list[dict[str, Any]] = [
            {"params": list(matrices), "matrices": True},
            {"params": list(others)},
        ]
        rates = {"lr": lr, "weight_decay": weight_decay, "momentum": momentum}
        super().__init__(groups, rates | {"matrices": False})

    @torch.no_grad()
    def step(self, closure: Callable[[], Any] | None = None) -> Any:
        """Update the weights, and return the closure's loss if a closure is given.

        Args:
            closure: A function that computes the loss and its gradients, and returns the loss.
        """
        with torch.enable_grad():
            loss = closure() if closure else None
        for group in self.param_groups:
            direction = (
                partial(_muon_update, self.shares_work) if group["matrices"] else _adam_update
            )
            momentum = group.get("momentum", _MOMENTUM)  # A checkpoint of format 2 has none.
            for weight in (weight for weight in group["params"] if weight.grad is not None):
                with torch.autocast(weight.device.type, enabled=False):
                    update, scale = direction(weight.grad, self.state[weight], momentum)
                weight.mul_(1 - group["lr"] * group["weight_decay"])
                weight.addcmul_(update, scale * -group["lr"])
        return loss


def hidden_matrices(network: nn.Module) -> tuple[list[Tensor], list[Tensor]]:
    """Split the parameters for `Muon`: every dense matrix but the last, and all the rest."""
    weights: list[Tensor] = list(network.parameters())
    sparse = {id(m.weight) for m in network.modules() if isinstance(m, SparseLinear)}
    matrices = [weight for weight in weights if weight.ndim > 1 and id(weight) not in sparse][:-1]
    return matrices, [weight for weight in weights if not any(weight is m for m in matrices)]


def orthogonalized(stack: Tensor) -> Tensor:
    """Move each matrix's singular values towards 1, by the Newton-Schulz iteration."""
    if stack.shape[1] > stack.shape[2]:
        return orthogonalized(stack.mT).mT
    gram, (a, b, c) = stack @ stack.mT, _COEFFICIENTS
    # The Gram matrix's norm bounds the largest squared singular value. Dividing by the largest
    # entry first keeps the squares within the range of float32.
    largest = gram.diagonal(dim1=1, dim2=2).amax(1)[:, None, None].clamp_(min=1e-30)
    bound = (torch.linalg.matrix_norm(gram / largest, keepdim=True) * largest).clamp_(min=1e-30)
    # Each iteration gives a small square factor. Only their product multiplies the wide matrix.
    product, gram = None, gram.div_(bound)
    for step in range(_ITERATIONS):
        factor = torch.baddbmm(gram, gram, gram, beta=b, alpha=c)
        factor.diagonal(dim1=1, dim2=2).add_(a)
        product = factor if product is None else factor @ product
        if step < _ITERATIONS - 1:
            gram = factor @ gram @ factor
    assert product is not None
    return product.mul_(bound.rsqrt_()) @ stack


def _muon_update(
    shares_work: bool, gradient: Tensor, state: dict[str, Any], beta: float
) -> tuple[Tensor, Tensor]:
    if not state:
        state["momentum"] = torch.zeros_like(gradient)
    nesterov = gradient.lerp(state["momentum"].lerp_(gradient, 1 - beta), beta)
    stack = nesterov if nesterov.ndim == 3 else nesterov.flatten(1)[None]
    is_shared = shares_work and stack.numel() >= _MIN_SHARED
    update = ranks.map_in_shares(orthogonalized, stack) if is_shared else orthogonalized(stack)
    norms = torch.linalg.vector_norm(update, dim=(1, 2), keepdim=True).clamp_(min=1e-12)
    scale = _UPDATE_RMS * update[0].numel() ** 0.5 / norms
    return update.reshape(gradient.shape), scale if nesterov.ndim == 3 else scale.squeeze()


def _adam_update(gradient: Tensor, state: dict[str, Any], beta: float) -> tuple[Tensor, Tensor]:
    if not state:
        state |= {name: torch.zeros_like(gradient) for name in ("momentum", "squares")}
        state["step"] = 0
    state["step"] += 1
    momentum = state["momentum"].lerp_(gradient, 1 - beta) / (1 - beta ** state["step"])
    squares = state["squares"].lerp_(gradient**2, 1 - _BETA2) / (1 - _BETA2 ** state["step"])
    return momentum, squares.sqrt_().add_(1e-8).reciprocal_()
