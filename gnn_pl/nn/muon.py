"""Muon (Jordan et al. 2024), for matrices and for stacks of them."""

from collections.abc import Callable, Iterable
from typing import Any

import torch
from torch import Tensor, nn
from torch.optim.adamw import adamw

from gnn_pl.core import ranks
from gnn_pl.kernels.newton_schulz import COEFFICIENTS, newton_schulz
from gnn_pl.nn.layers import SparseLinear
from gnn_pl.nn.wired import kernels_fit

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
            weights = [weight for weight in group["params"] if weight.grad is not None]
            momentum = group.get("momentum", _MOMENTUM)  # A checkpoint of format 2 has none.
            step = self._step_matrices if group["matrices"] else self._step_others
            step(weights, group["lr"], group["weight_decay"], momentum)
        return loss

    def _step_matrices(self, weights: list[Any], lr: float, decay: float, momentum: float) -> None:
        for weight in weights:
            with torch.autocast(weight.device.type, enabled=False):
                state = self.state[weight]
                update, scale = _muon_update(self.shares_work, weight.grad, state, momentum)
            weight.mul_(1 - lr * decay).addcmul_(update, scale * -lr)

    def _step_others(self, weights: list[Any], lr: float, decay: float, momentum: float) -> None:
        states = [self.state[weight] for weight in weights]
        for weight, state in zip(weights, states, strict=True):
            if not state:
                state |= {name: torch.zeros_like(weight) for name in ("momentum", "squares")}
            state["step"] = state.get("step", 0) + 1
        adamw(
            weights,
            [weight.grad for weight in weights],
            [state["momentum"] for state in states],
            [state["squares"] for state in states],
            [],
            [  # This function counts the step itself.
                torch.full((), state["step"] - 1.0, dtype=torch.float32, device=weight.device)
                for weight, state in zip(weights, states, strict=True)
            ],
            fused=True,
            amsgrad=False,
            beta1=momentum,
            beta2=_BETA2,
            lr=lr,
            weight_decay=decay,
            eps=1e-8,
            maximize=False,
        )


def hidden_matrices(network: nn.Module) -> tuple[list[Tensor], list[Tensor]]:
    """Split the parameters for `Muon`: every dense matrix but the last, and all the rest."""
    weights: list[Tensor] = list(network.parameters())
    sparse = {id(m.weight) for m in network.modules() if isinstance(m, SparseLinear)}
    matrices = [weight for weight in weights if weight.ndim > 1 and id(weight) not in sparse][:-1]
    return matrices, [weight for weight in weights if not any(weight is m for m in matrices)]


def orthogonalized(stack: Tensor) -> Tensor:
    """Move each matrix's singular values towards 1, by two Newton-Schulz iterations."""
    if stack.shape[1] > stack.shape[2]:
        return orthogonalized(stack.mT).mT
    if len(stack) > 1 and kernels_fit(stack):
        return newton_schulz(stack)
    gram = stack @ stack.mT
    # The Gram matrix's norm bounds the largest squared singular value. Dividing by the largest
    # entry first keeps the squares within the range of float32.
    largest = gram.diagonal(dim1=1, dim2=2).amax(1)[:, None, None].clamp_(min=1e-30)
    bound = (torch.linalg.matrix_norm(gram / largest, keepdim=True) * largest).clamp_(min=1e-30)
    # Each iteration gives a small square factor. Only their product multiplies the wide matrix.
    first = _polynomial(gram.div_(bound))
    return (_polynomial(first @ gram @ first) @ first).mul_(bound.rsqrt_()) @ stack


def _polynomial(gram: Tensor) -> Tensor:
    a, b, c = COEFFICIENTS
    factor = torch.baddbmm(gram, gram, gram, beta=b, alpha=c)
    factor.diagonal(dim1=1, dim2=2).add_(a)
    return factor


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
