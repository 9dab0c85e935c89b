"""Muon (Jordan et al. 2024), for matrices and for stacks of them."""

from collections.abc import Callable, Iterable
from typing import Any

import torch
from torch import Tensor, nn

from gnn_pl.nn.layers import SparseLinear

_QUINTIC = 3.4445, -4.775, 2.0315  # Lifts small singular values fastest, to between 0.7 and 1.2.
_STEPS = 2  # Of the iteration.
_SIZE = 0.2  # Of AdamW's typical update, so that rates and decays mean the same for both.
_MOMENTUM, _MEMORY = 0.9, 0.999


class Muon(torch.optim.Optimizer):
    """Move each matrix by about the same amount in all directions, and other weights as AdamW does.

    torch's own takes only single matrices, and works in bfloat16, which is slow on most CPUs.

    Args:
        matrices: Of `(rows, columns)`, or a layer of bundles' `(bundles, rows, columns)`, or a
            convolution's four dimensions.
        others: Biases, and the output layer.
        lr, weight_decay: As for AdamW.
        momentum: The share of the running mean of the gradients that each step keeps.

    >>> layer = nn.Linear(3, 2)
    >>> optimizer = Muon([layer.weight], [layer.bias], lr=0.1)
    >>> for _ in range(30):
    ...     optimizer.zero_grad()
    ...     (loss := layer(torch.eye(3)).sub(5).square().mean()).backward()
    ...     _ = optimizer.step()
    >>> loss.item() < 9
    True
    """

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
        """Take a step, and return the loss if there is one.

        Args:
            closure: Works out the loss and its gradients.
        """
        with torch.enable_grad():
            loss = closure() if closure else None
        for group in self.param_groups:
            direction = _orthogonal if group["matrices"] else _adaptive
            momentum = group.get("momentum", _MOMENTUM)  # A checkpoint of format 2 has none.
            for weight in (weight for weight in group["params"] if weight.grad is not None):
                with torch.autocast(weight.device.type, enabled=False):
                    update, scale = direction(weight.grad, self.state[weight], momentum)
                weight.mul_(1 - group["lr"] * group["weight_decay"])
                weight.addcmul_(update, scale * -group["lr"])
        return loss


def hidden_matrices(network: nn.Module) -> tuple[list[Tensor], list[Tensor]]:
    """The weights that suit Muon, which are the matrices but the last, and all others."""
    weights: list[Tensor] = list(network.parameters())
    sparse = {id(m.weight) for m in network.modules() if isinstance(m, SparseLinear)}
    matrices = [weight for weight in weights if weight.ndim > 1 and id(weight) not in sparse][:-1]
    return matrices, [weight for weight in weights if not any(weight is m for m in matrices)]


def orthogonalized(stack: Tensor) -> Tensor:
    """Each matrix with its singular values brought towards 1, by Newton and Schulz's iteration."""
    if stack.shape[1] > stack.shape[2]:
        return orthogonalized(stack.mT).mT
    gram, (a, b, c) = stack @ stack.mT, _QUINTIC
    # A tighter bound on the largest singular value than the matrix's own norm. It saves a step.
    # Its squares could leave the range of float32, so they are taken relative to the largest.
    largest = gram.diagonal(dim1=1, dim2=2).amax(1)[:, None, None].clamp_(min=1e-30)
    bound = (torch.linalg.matrix_norm(gram / largest, keepdim=True) * largest).clamp_(min=1e-30)
    # Each step multiplies by a small square matrix. The wide one meets only their product.
    product, gram = None, gram.div_(bound)
    for step in range(_STEPS):
        factor = torch.baddbmm(gram, gram, gram, beta=b, alpha=c)
        factor.diagonal(dim1=1, dim2=2).add_(a)
        product = factor if product is None else factor @ product
        if step < _STEPS - 1:
            gram = factor @ gram @ factor
    assert product is not None
    return product.mul_(bound.rsqrt_()) @ stack


def _orthogonal(gradient: Tensor, state: dict[str, Any], kept: float) -> tuple[Tensor, Tensor]:
    if not state:
        state["momentum"] = torch.zeros_like(gradient)
    ahead = gradient.lerp(state["momentum"].lerp_(gradient, 1 - kept), kept)
    update = orthogonalized(ahead if ahead.ndim == 3 else ahead.flatten(1)[None])
    norms = torch.linalg.vector_norm(update, dim=(1, 2), keepdim=True).clamp_(min=1e-12)
    scale = _SIZE * update[0].numel() ** 0.5 / norms
    return update.reshape(gradient.shape), scale if ahead.ndim == 3 else scale.squeeze()


def _adaptive(gradient: Tensor, state: dict[str, Any], kept: float) -> tuple[Tensor, Tensor]:
    if not state:
        state |= {name: torch.zeros_like(gradient) for name in ("momentum", "squares")}
        state["step"] = 0
    state["step"] += 1
    momentum = state["momentum"].lerp_(gradient, 1 - kept) / (1 - kept ** state["step"])
    squares = state["squares"].lerp_(gradient**2, 1 - _MEMORY) / (1 - _MEMORY ** state["step"])
    return momentum, squares.sqrt_().add_(1e-8).reciprocal_()
