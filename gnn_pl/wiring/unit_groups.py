"""Finding removable units: neurons, channels or attention heads that only one layer consumes.

The autograd graph of one batch shows which layers feed which. A group of units is accepted only if
removing some of them gives the same outputs as setting their outgoing weights to zero.
"""

from collections import defaultdict
from collections.abc import Collection, Mapping
from contextlib import ExitStack
from dataclasses import dataclass
from functools import partial
from typing import Any

import torch
from torch import Tensor, nn

from gnn_pl.core.errors import InputError, short_list
from gnn_pl.nn.layers import SparseLinear
from gnn_pl.wiring.forms import State, head_width, parent_of, require_replaceable, set_states
from gnn_pl.wiring.layer_types import is_per_channel, matrix_of, mixes_units, state_of, widths
from gnn_pl.wiring.model_calls import find_tensors
from gnn_pl.wiring.recording import ActivationRecorder, require_called
from gnn_pl.wiring.snapshot import Snapshot

MAX_FEATURES = 32_768  # The most inputs of a consumer. Their covariance takes 4 GB.
_RESULT = "the model's result"


@dataclass
class UnitGroup:
    """A set of neurons, channels or attention heads, with the layers that produce and consume them.

    Args:
        producers: The layers that output the units, each with how often the units repeat in its
            outputs. That is 3 for a fused query, key and value.
        between: The per-channel layers on the way to the consumer, such as a batch norm.
        consumer: The layer whose inputs are the units.
        count: The number of units.
        cost: The multiplications that one unit takes in a batch.
    """

    producers: dict[str, int]
    between: list[str]
    consumer: str
    count: int
    cost: float

    @property
    def layers(self) -> list[str]:
        """The names of the producers and the consumer."""
        return [*self.producers, self.consumer]

    def features(self, kept: Tensor, width: int, repeats: int = 1) -> Tensor:
        """Find the positions of the `kept` units among a layer's `width` features."""
        return torch.arange(width).view(repeats, self.count, -1)[:, kept].flatten()

    def states(self, model: nn.Module, kept: Tensor) -> dict[str, State]:
        """Cut the layers' states down to the `kept` units."""
        states: dict[str, State] = {}
        for name, repeats in self.producers.items():
            layer: Any = model.get_submodule(name)
            rows = self.features(kept, widths(layer)[0], repeats)
            bias = None if layer.bias is None else layer.bias.detach()[rows]
            states[name] = state_of(layer, matrix_of(layer)[rows], bias)
        for name in self.between:
            states[name] = {
                key: value[self.features(kept, len(value))] if value.ndim else value
                for key, value in model.get_submodule(name).state_dict().items()
            }
        matrix = matrix_of(layer := model.get_submodule(self.consumer))
        columns = matrix[:, self.features(kept, matrix.shape[1])]
        return states | {self.consumer: state_of(layer, columns, None)}


def find_groups(
    recorder: ActivationRecorder, layers: Collection[str], are_named: bool
) -> list[UnitGroup]:
    """Find the unit groups of these layers, in the order in which they run.

    A layer that cannot be narrowed safely is skipped or, if the layers `are_named` by the user,
    raises `InputError`. So does a model in which no layer can be narrowed.
    """
    graph, groups, reasons = _LayerGraph(recorder), [], dict[str, str]()
    require_called([*layers] if are_named else [], graph.sources)
    for consumer in filter(_RESULT.__ne__, graph.sources):
        try:
            groups.append(graph.group_of(consumer))
        except InputError as error:
            reasons |= dict.fromkeys(graph.sources[consumer], str(error))
            reasons.setdefault(consumer, str(error))
    if are_named:
        groups = _named_groups(groups, [*layers], reasons)
    else:
        groups = [group for group in groups if group.consumer in layers]
    if groups and not _are_safe(recorder, groups):
        unsafe = [group for group in groups if not _are_safe(recorder, [group])] or groups
        if are_named:
            raise InputError(
                f"{short_list(unsafe[0].layers)} cannot be narrowed safely: with fewer units "
                "between them, the model fails or computes something else. A norm over the units, "
                "or a hard-coded width, can cause that. Leave them out of layers."
            )
        groups = [group for group in groups if group not in unsafe]
    if not groups:
        raise InputError(
            "No layer of this model can be narrowed. That needs a layer whose outputs only one "
            "other layer reads. To prune single connections instead, name the layers."
        )
    return groups


def _named_groups(
    groups: list[UnitGroup], names: list[str], reasons: Mapping[str, str]
) -> list[UnitGroup]:
    """Choose the groups whose layers are all named, and a group for each other named layer."""
    chosen = [group for group in groups if set(group.layers) <= set(names)]
    for name in names:
        if not any(name in group.layers for group in chosen):
            produced = [group for group in groups if name in group.producers]
            if not (members := produced or [group for group in groups if name == group.consumer]):
                reason = reasons.get(name, "No other layer reads its outputs.")
                raise InputError(f'"{name}" cannot be narrowed safely. {reason}')
            chosen += members
    return [group for group in groups if group in chosen]


class _LayerGraph:
    """Which layers' outputs reach each layer's input, without passing through a third layer."""

    def __init__(self, recorder: ActivationRecorder) -> None:
        self.model = recorder.model
        self.sources: dict[str, dict[str, None]] = defaultdict(dict)
        self.between: dict[str, dict[str, None]] = defaultdict(dict)
        self.multiplications: dict[str, float] = defaultdict(float)
        self._nodes: dict[Any, tuple[str, bool]] = {}
        with ExitStack() as hooks:
            for name, layer in self.model.named_modules():
                if mixes_units(layer) or is_per_channel(layer):
                    hook = partial(self._record, name)
                    hooks.enter_context(layer.register_forward_hook(hook, with_kwargs=True))
            for tensor in find_tensors(recorder.run(0, with_graph=True)):
                self._trace(_RESULT, tensor)
        self._nodes.clear()

    def group_of(self, consumer: str) -> UnitGroup:
        """Return the group that this layer consumes, or raise the reason why it has none."""
        if not (producers := [*self.sources[consumer]]):
            raise InputError(
                "No other layer produces its inputs or reads its outputs, or the model runs under "
                "torch.no_grad, which hides how its layers are connected."
            )
        for producer in producers:
            others = [n for n, found in self.sources.items() if producer in found and n != consumer]
            if others:
                raise InputError(
                    f'The outputs of "{producer}" reach both "{consumer}" and "{others[0]}", as on '
                    "a residual path."
                )
        layers = {name: self.model.get_submodule(name) for name in (*producers, consumer)}
        for name, layer in layers.items():
            if isinstance(layer, SparseLinear) or consumer in producers:
                raise InputError(f'"{name}" is sparse already, or reads its own outputs.')
            require_replaceable(self.model, name, layer, for_sparse=False)
        if matrix_of(layers[consumer]).shape[1] > MAX_FEATURES:
            raise InputError(f'"{consumer}" reads over {MAX_FEATURES:,} values, the limit.')
        in_width = widths(layers[consumer])[1]
        out_widths = [widths(layers[name])[0] for name in producers]
        may_be_attention = len(out_widths) > 2 or out_widths[0] > in_width
        head = head_width(parent_of(self.model, producers[0])) if may_be_attention else 1
        count = min(in_width, *out_widths) // (head or 1)
        if count < 2 or any(width % count for width in (in_width, *out_widths)):
            raise InputError(f'"{consumer}" and {short_list(producers)} have unrelated widths.')
        repeats = {name: max(widths(layers[name])[0] // in_width, 1) for name in producers}
        cost = sum(self.multiplications[name] for name in layers) / count
        return UnitGroup(repeats, [*self.between[consumer]], consumer, count, cost)

    def _record(self, name: str, layer: Any, args: Any, kwargs: Any, output: Tensor) -> Tensor:
        if mixes := mixes_units(layer):
            self._trace(name, args[0] if args else next(iter(kwargs.values())))
            self.multiplications[name] += output.numel() * matrix_of(layer).shape[1]
            output = output.detach().requires_grad_()
        output = output.clone()
        self._nodes[output.grad_fn] = name, mixes
        return output

    def _trace(self, consumer: str, x: Tensor) -> None:
        sources, seen, stack = self.sources[consumer], {None}, [x.grad_fn]
        while stack:
            node: Any = stack.pop()
            if node not in seen:
                seen.add(node)
                name, mixes = self._nodes.get(node, ("", False))
                if name:
                    (sources if mixes else self.between[consumer])[name] = None
                stack += [] if mixes else [below for below, _ in node.next_functions]


def _are_safe(recorder: ActivationRecorder, groups: list[UnitGroup]) -> bool:
    """Check that removing about every other unit equals zeroing the weights that read them."""
    model, dense = recorder.model, Snapshot(recorder.model)
    consumers = {group.consumer: model.get_submodule(group.consumer) for group in groups}
    halves = {group.consumer: _trial_units(group.count) for group in groups}
    outputs: dict[tuple[str, bool], Tensor] = {}

    def record(name: str, removing: bool, *call: Any) -> None:
        outputs[name, removing] = call[-1].detach().clone()

    for removing in (False, True):
        try:
            for group in groups:
                kept, consumer = halves[group.consumer], consumers[group.consumer]
                states = group.states(model, kept) if removing else _zeroed(group, consumer, kept)
                set_states(model, states)
            for name, consumer in consumers.items():
                consumer.register_forward_hook(partial(record, name, removing))
            recorder.run(0)
        except (RuntimeError, ValueError, IndexError, AssertionError):
            return False
        finally:
            dense.restore()
    for group in groups:
        zeroed, removed = outputs[group.consumer, False], outputs[group.consumer, True]
        for other in (g for g in groups if group.consumer in g.producers):  # It lost outputs too.
            axis = -3 if isinstance(consumers[group.consumer], nn.Conv2d) else -1
            repeats = other.producers[group.consumer]
            kept = other.features(halves[other.consumer], zeroed.shape[axis], repeats)
            zeroed = zeroed.index_select(axis, kept.to(zeroed.device))
        limit = (1e-3 if zeroed.itemsize > 2 else 5e-2) * zeroed.float().norm()
        if zeroed.shape != removed.shape or not (zeroed - removed).float().norm() <= limit:
            return False
    return True


def _trial_units(count: int) -> Tensor:
    """Keep a prime number of units, so that code which splits them into equal parts fails."""
    units = torch.arange(1, count, 2)
    primes = (n for n in range(len(units), 2, -1) if all(n % k for k in range(2, n)))
    return units[: next(primes, 1)]


def _zeroed(group: UnitGroup, consumer: nn.Module, kept: Tensor) -> dict[str, State]:
    matrix = matrix_of(consumer)
    columns, zeroed = group.features(kept, matrix.shape[1]), torch.zeros_like(matrix)
    zeroed[:, columns] = matrix[:, columns]
    return {group.consumer: state_of(consumer, zeroed, None)}
