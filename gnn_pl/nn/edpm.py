"""EDPM, the paper's error-driven probabilistic model, as a learning rule."""

from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from typing import Any

import torch
import torch.nn.functional as F
from torch import Tensor, nn

from gnn_pl.core import ranks
from gnn_pl.core.errors import (
    InputError,
    require,
    require_choice,
    require_count,
    require_flag,
    require_number,
)
from gnn_pl.core.sparse_batch import with_values
from gnn_pl.core.tasks.losses import Energy, full_precision
from gnn_pl.core.torch_private import HookedModule, State
from gnn_pl.nn.adapted import Adapted
from gnn_pl.nn.ensemble import EachMember, over_members
from gnn_pl.nn.naming import find_layers
from gnn_pl.nn.network import Network
from gnn_pl.nn.perturbations import InputPerturbation, OutputPerturbation
from gnn_pl.nn.rules import Rule

_Perturbation = InputPerturbation | OutputPerturbation
_MEAN_DECAY = 0.98  # The running mean of the energy covers about fifty batches.


class EDPM(Rule, HookedModule):
    """Flatten the loss (the energy) around each row, so that small changes to it do not matter.

    One step of gradient descent on the energy `E` takes the input `x` to `x^`, which is held fixed:

        loss = anchor * E(x) + contrast * (E(x) - E(x^))

    Args:
        anchor: The weight of the ordinary loss. The paper's 0 is minimised by a constant network.
        contrast: A fixed weight for the second term. By default it is `min(max_contrast, gain /
            running mean of E)`, which starts low and rises as the loss falls.
        max_contrast: The limit on that weight. By default 20 for classes, and 1 for other tasks,
            since rare labels have a low loss before anything is learnt.
        step: The length of the step as a share of a typical row's norm or, without `normalize`,
            the factor on the raw gradient.
        energy: `task` for the task's own loss, or `squared` for the paper's squared error.
        gain: The numerator of the default `contrast`.
        normalize: Whether every row takes a step of the same length.
        every: The contrast applies to one batch in so many, and the others cost what BP does. By
            default it is 1, or 4 for large networks of bundles.

    >>> from gnn_pl import Task
    >>> network, x, y = nn.Linear(3, 2), torch.randn(8, 3), torch.arange(8) % 2
    >>> loss, logged = EDPM()(network, Task("classes", ("a", "b")).loss, x, y)
    >>> loss.shape, list(logged)
    (torch.Size([]), ['energy', 'sampled_energy', 'reconstruction', 'contrast'])
    """

    mean_energy: Tensor
    batches: Tensor
    _batch_count = 0  # Equal to `batches`, which would stall a GPU if it were read at each step.

    def __init__(
        self,
        anchor: float = 1.0,
        contrast: float | None = None,
        gain: float = 0.8,
        max_contrast: float | None = None,
        step: float = 0.012,
        normalize: bool = True,
        energy: str = "task",
        every: int | None = None,
    ) -> None:
        super().__init__()
        for name, value in {"anchor": anchor, "gain": gain, "step": step}.items():
            require_number(name, value)
        for name, limit in {"contrast": contrast, "max_contrast": max_contrast}.items():
            if limit is not None:
                require_number(name, limit)
        no_contrast = 0 in ((gain, max_contrast) if contrast is None else (contrast,))
        require(anchor > 0 or not no_contrast, "anchor", anchor, "above 0 when the contrast is 0")
        require_flag("normalize", normalize)
        require_choice("energy", energy, ("task", "squared"))
        if every is not None:
            require_count("every", every)
        self.anchor, self.contrast, self.every = anchor, contrast, every
        self.gain, self.max_contrast = gain, max_contrast
        self.step, self.normalize, self.energy = step, normalize, energy
        self.register_buffer("mean_energy", torch.zeros(()))
        self.register_buffer("batches", torch.zeros((), dtype=torch.long))

    def forward(
        self, network: nn.Module, energy: Energy, x: Tensor, y: Tensor
    ) -> tuple[Tensor, dict[str, Tensor]]:
        energy = over_members(squared_error) if self.energy == "squared" else energy
        site: _Perturbation = InputPerturbation(lambda x: energy(network(x), y), x)
        inner = network.network if isinstance(network, EachMember) else network
        # Perturb after the curves: they are steep where values are dense, so a step would be huge.
        if isinstance(inner, Adapted) and inner.curves:
            site = OutputPerturbation(lambda: energy(network(x), y), inner.after_curves, len(y))
        has_classes = y.ndim == 1 and not y.is_floating_point()
        return self._contrastive_loss(network, site, 20 if has_classes else 1, user_loss=False)

    def harden(self, module: nn.Module, loss: Callable[..., Tensor], at: Tensor | str) -> Tensor:
        """Apply EDPM to a loss of your own. Return the result from your `training_step`.

        `loss` is called twice, and must not be negative. `max_contrast` is 1 unless you set it, and
        20 suits a cross entropy.

        Args:
            module: The module that the loss runs, usually `self`.
            loss: Computes a scalar, or one value for each row.
            at: What to perturb. Either a float tensor of `(rows, ...)`, such as the input, which
                `loss` takes as its argument. Or the name of a submodule, such as an embedding,
                whose output is perturbed. `loss` then takes no argument.

        >>> text = nn.Sequential(nn.Embedding(50, 4), nn.Flatten(), nn.Linear(12, 2))
        >>> ids, y = torch.randint(50, (8, 3)), torch.arange(8) % 2
        >>> EDPM().harden(text, lambda: F.cross_entropy(text(ids), y), at="0").backward()
        """
        require(self.energy == "task", "energy", self.energy, "task, with a loss of your own")
        require(isinstance(at, Tensor | str), "at", at, "the input, or a submodule's name")
        if isinstance(at, Tensor):
            site: _Perturbation = InputPerturbation(loss, at)
        else:
            submodules = find_layers(module, [at], lambda _: True, "submodule")
            require(len(submodules) == 1, "at", at, "the name of one submodule")
            site = OutputPerturbation(loss, *submodules.values())
        # Validation may share the training step, and has no gradients.
        if not torch.is_grad_enabled():
            return site.clean_loss()
        if isinstance(at, Tensor):
            return self._contrastive_loss(module, site, 1, user_loss=True)[0]

        @torch.compiler.disable
        def eagerly() -> Tensor:  # Code that was compiled earlier would skip the forward hook.
            with torch.compiler.set_stance("force_eager"):
                return self._contrastive_loss(module, site, 1, user_loss=True)[0]

        return eagerly()

    def _contrastive_loss(
        self, network: nn.Module, site: _Perturbation, default_limit: float, user_loss: bool
    ) -> tuple[Tensor, dict[str, Tensor]]:
        every = self.every or (network.contrast_every if isinstance(network, Network) else 1)
        self._batch_count += 1
        self.batches.add_(1)
        if (self._batch_count - 1) % every:
            observed = site.clean_loss()
            self._contrast(observed.detach(), site.rows, default_limit)
            return self.anchor * observed, {"energy": observed}
        parameters: list[Tensor] = [p for p in network.parameters() if p.requires_grad]
        device = (parameters[0] if parameters else self.batches).device
        # Restore the random state afterwards, so that both passes have the same dropout masks.
        with torch.random.fork_rng([device] * (device.type != "cpu"), device_type=device.type):
            observed = site.tracked_loss()
        contrast = self._contrast(observed.detach(), site.rows, default_limit)
        weight = contrast + self.anchor
        # A user's loss may reach any weights, and Rewire adds a probe that is no parameter.
        perturbed = set(site.leaves)
        reached = [leaf for leaf in _graph_leaves(observed) if leaf not in perturbed]
        parameters = reached if user_loss else list(dict.fromkeys([*parameters, *reached]))
        # One backward pass gives both the step and the weights' gradient at x.
        leaves = [*site.leaves, *parameters]
        with site.backward_context():
            found = torch.autograd.grad(
                observed, leaves, weight, retain_graph=user_loss, materialize_grads=True
            )
        observed, gradients = observed.detach(), found[len(site.leaves) :]
        steps = [self._step_down(*pair, weight) for pair in zip(site.values, found, strict=False)]
        with _frozen_statistics(network):
            sampled = site.perturbed_loss([value for value, _ in steps])
        loss = _Loss.apply(weight * observed, contrast, sampled, gradients, *parameters)
        return loss, {
            "energy": observed,
            "sampled_energy": sampled,
            "reconstruction": steps[0][1].square_().mean(),
            "contrast": contrast,
        }

    def _after_loading(self, state: State, prefix: str) -> None:
        self._batch_count = int(self.batches)

    def _contrast(self, observed: Tensor, rows: int, default_limit: float) -> Tensor:
        if self.contrast is not None:
            return observed.new_full((), self.contrast)
        observed = ranks.mean_of_batch(observed, rows).to(self.mean_energy.dtype)
        self.mean_energy.lerp_(observed, self.batches.reciprocal().clamp_(min=1 - _MEAN_DECAY))
        limit = default_limit if self.max_contrast is None else self.max_contrast
        return self.mean_energy.clamp(min=1e-12).reciprocal_().mul_(self.gain).clamp_(max=limit)

    def _step_down(self, x: Tensor, gradient: Tensor, weight: Tensor) -> tuple[Tensor, Tensor]:
        """Return `x^`, and each row's distance from `x`. `gradient` is of `weight * mean(E)`."""
        norms = _row_norms(with_values(x, gradient) if x.is_sparse else gradient)
        if self.normalize:
            typical = ranks.mean_of_batch(_row_norms(x).mean(), len(x))
            # A row with a zero gradient stays where it is.
            factors, step = typical.div(norms).nan_to_num_(0, 0), self.step
        else:
            factors, step = weight.reciprocal().expand_as(norms), self.step * len(x)
        if x.is_sparse:
            values = x.values().addcmul(gradient, factors[x.indices()[0]], value=-step)
            result = with_values(x, values)
        else:
            result = x.addcmul(gradient, factors.view(-1, *[1] * (x.ndim - 1)), value=-step)
        return result, norms.mul_(factors).mul_(step)


def _row_norms(x: Tensor) -> Tensor:
    if x.is_sparse:
        return x.values().new_zeros(len(x)).index_add_(0, x.indices()[0], x.values() ** 2).sqrt()
    return torch.linalg.vector_norm(x.reshape(len(x), -1), dim=1)


def _graph_leaves(loss: Tensor) -> list[Tensor]:
    seen: dict[Any, None] = {None: None}  # A dict keeps the order, so that all ranks agree.
    stack: list[Any] = [loss.grad_fn]
    while stack:
        if (node := stack.pop()) not in seen:
            seen[node] = None
            if node.name() == "CheckpointFunctionBackward":
                raise InputError(
                    "EDPM cannot take gradients through a reentrant activation checkpoint. Give "
                    "the checkpoint use_reentrant=False."
                )
            stack += [below for below, _ in node.next_functions]
    return [node.variable for node in seen if hasattr(node, "variable")]


class _Loss(torch.autograd.Function):
    """Computes `known - contrast * sampled`, given the `gradients` of `known`.

    It hands those gradients to the caller's own `backward()`, so that clipping,
    accumulation and loss scaling treat EDPM like any other loss.
    """

    @staticmethod
    def forward(
        ctx: Any,
        known: Tensor,
        contrast: Tensor,
        sampled: Tensor,
        gradients: Sequence[Tensor],
        *parameters: Tensor,
    ) -> Tensor:
        ctx.save_for_backward(contrast, *gradients)
        return known.addcmul(contrast, sampled, value=-1)

    @staticmethod
    def backward(ctx: Any, upstream: Tensor) -> tuple[Tensor | None, ...]:
        contrast, *gradients = ctx.saved_tensors
        # Skip multiplying by 1, but only on the CPU: reading the value would stall a GPU.
        if not (upstream.is_cpu and upstream.item() == 1):
            gradients = [gradient * upstream for gradient in gradients]
        return None, None, -upstream * contrast, None, *gradients


def squared_error(outputs: Tensor, y: Tensor) -> Tensor:
    """Return each row's squared error from its one-hot or numeric targets, ignoring NaN targets."""
    if y.ndim == 1 and outputs.shape[1] > 1:
        y = F.one_hot(y.long(), outputs.shape[1])
    y = y.reshape(outputs.shape).to(full_precision(outputs))
    return ((outputs - y.nan_to_num()) * ~y.isnan()).square().sum(1)


@contextmanager
def _frozen_statistics(network: nn.Module) -> Iterator[None]:
    """Keep perturbed rows out of the running statistics of batch and instance norms."""
    norms: list[Any] = [
        m for m in network.modules() if m.training and vars(m).get("track_running_stats")
    ]
    momenta = [norm.momentum for norm in norms]
    for norm in norms:
        norm.track_running_stats, norm.momentum = False, 0.0
    try:
        yield
    finally:
        for norm, momentum in zip(norms, momenta, strict=True):
            norm.track_running_stats, norm.momentum = True, momentum
