"""Copies of a layer, such as a moving average or a target network, which must share its wiring."""

from collections.abc import Callable, Collection, Iterable, Iterator, Mapping, Sequence
from typing import Any

import torch.nn.functional as F
from torch import nn
from torch.optim.swa_utils import AveragedModel

from gnn_pl.wiring.forms import State, is_wired, parent_of, set_states
from gnn_pl.wiring.initialization import untrained_layers
from gnn_pl.wiring.layer_types import matrix_of, mixes_units
from gnn_pl.wiring.recording import LayerUsage

_IS_COPY = "_follows_wiring"  # An attribute that marks a layer as a copy.
_MIN_COSINE = 0.9  # The cosine similarity from which two layers' weights count as copies.


class ModelCopies:
    """The copies of a model's submodules. They are never pruned by themselves.

    Attributes:
        modules: Every module that is part of a copy.
        followers: The `(source, copy)` pairs that share a wiring. Teachers stay dense instead.
    """

    def __init__(
        self, model: nn.Module, holders: Iterable[Any], usage: LayerUsage, patterns: Sequence[str]
    ) -> None:
        pairs = list(find_copies(model, holders, usage.with_gradients))
        self.modules = {module for _, copy in pairs for module in copy.modules()}
        self.followers = [p for p in pairs if not _is_teacher(model, p[1], usage, patterns)]
        submodules = set(model.modules())
        self._inside_model = [pair for pair in self.followers if pair[1] in submodules]

    def run_step(self, step: Callable[[Any], Any], batch: Any) -> Any:
        """Give each copy its source's form, since `step` may update an average, and run `step`."""
        for source, copy in self._inside_model:
            stale = {
                name: layer.state_dict()
                for name, layer in source.named_modules()
                if is_wired(layer) and _form(layer) != _form(copy.get_submodule(name))
            }
            set_states(copy, stale)
        return step(batch)

    def follow(self, states: Mapping[nn.Module, State]) -> None:
        """Load each source layer's wired state into its copies."""
        for source, copy in self.followers:
            set_states(copy, {n: states[m] for n, m in source.named_modules() if m in states})
            for module in copy.modules():
                vars(module)[_IS_COPY] = True


def find_averages(model: nn.Module, holders: Iterable[Any] = ()) -> list[nn.Module]:
    """Find each `AveragedModel`, and the model's copies in `holders`, such as callbacks."""
    held = [value for owner in (model, *holders) for value in vars(owner).values()]
    copies = [value for value in held if type(value) is type(model) and value is not model]
    parts = *held, *model.modules()
    return [*dict.fromkeys(copies + [p.module for p in parts if isinstance(p, AveragedModel)])]


def find_copies(
    model: nn.Module, holders: Iterable[Any], with_gradients: Collection[nn.Module] | None = None
) -> Iterator[tuple[nn.Module, nn.Module]]:
    """Yield `(source, copy)` for each submodule of the model that has a copy.

    A copy is one of `find_averages`' results, or a submodule that resembles a trained one but has
    no layer in `with_gradients` (by default, no unfrozen layer). Blocks of one stack are never
    copies.
    """
    signatures = {part: _signature(part) for part in model.modules()}

    def is_trained(part: nn.Module) -> bool:
        return any(
            layer.weight.requires_grad
            and (with_gradients is None or layer in with_gradients)
            and _IS_COPY not in vars(layer)
            for layer in filter(mixes_units, part.modules())
        )

    paired = set[nn.Module]()
    for average in find_averages(model, holders):
        wanted = _signature(average)
        if matches := [p for p, own in signatures.items() if own == wanted and p is not average]:
            paired.update(average.modules())
            yield matches[0], average
    sources = [part for part in signatures if is_trained(part)]
    stacks = [set(p.modules()) for p in signatures if isinstance(p, nn.Sequential | nn.ModuleList)]
    for part, signature in signatures.items():
        if part not in paired and part not in sources and any(map(mixes_units, part.modules())):
            for source in sources:
                is_alike = signatures[source] == signature and _has_similar_weights(part, source)
                if is_alike and not any({part, source} <= stack for stack in stacks):
                    paired.update(part.modules())
                    yield source, part
                    break


def _is_teacher(
    model: nn.Module, copy: nn.Module, usage: LayerUsage, patterns: Sequence[str]
) -> bool:
    """Check whether a copy is a distillation teacher, and not an average.

    A teacher is trained, the step calls it without changing it, and none of `patterns` names it.
    """
    name = next((name for name, part in model.named_modules() if part is copy), None)
    if name is None or isinstance(parent_of(model, name), AveragedModel):
        return False
    layers = {n: layer for n, layer in copy.named_modules() if mixes_units(layer)}
    is_named = any(f"{pattern}.".startswith(f"{name}.") for pattern in patterns)
    is_read = any(layer in usage.read_only for layer in layers.values())
    return is_read and not is_named and untrained_layers(copy, layers) != set(layers)


def _signature(module: nn.Module) -> tuple[Any, ...]:
    return type(module), [(name, weight.shape) for name, weight in module.named_parameters()]


def _form(layer: nn.Module) -> tuple[Any, ...]:
    return _signature(layer), [buffer.shape for buffer in layer.buffers()]


def _has_similar_weights(copy: nn.Module, source: nn.Module) -> bool:
    layers = (filter(mixes_units, part.modules()) for part in (copy, source))
    for pair in zip(*layers, strict=True):
        first, second = (matrix_of(layer).flatten().float().cpu() for layer in pair)
        if not first.equal(second) and F.cosine_similarity(first, second, dim=0) < _MIN_COSINE:
            return False
    return True
