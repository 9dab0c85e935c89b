"""Finding the units that can be removed: those that some layers make, and one other layer reads.

Autograd's graph of one batch shows which layers feed which. Each group is then tried out, and is
accepted only if removing units gives the same outputs as setting their outgoing weights to zero.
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
from gnn_pl.wiring import layer_types
from gnn_pl.wiring.forms import State, head_width, parent_of, set_states
from gnn_pl.wiring.model_calls import tensors_in
from gnn_pl.wiring.recording import Watcher, require_called
from gnn_pl.wiring.snapshot import Snapshot

MOST_FEATURES = 32_768  # That one layer may read. Their covariance takes 4 GB.
_RESULT = "the model's result"


@dataclass
class Group:
    """Some units, which are neurons, channels or attention heads, and the layers that touch them.

    Args:
        makers: The layers whose outputs are the units, each with the number of times that its
            outputs run through them. That is 3 for a fused query, key and value.
        between: The layers with weights for each unit on the way, such as a batch norm.
        reader: The layer that reads the units.
        count: The number of units.
        cost: The multiplications that one unit takes in a batch.
    """

    makers: dict[str, int]
    between: list[str]
    reader: str
    count: int
    cost: float

    @property
    def layers(self) -> list[str]:
        """The names of the makers and of the reader."""
        return [*self.makers, self.reader]

    def features(self, kept: Tensor, width: int, copies: int = 1) -> Tensor:
        """Find the positions of the `kept` units among a layer's `width` features."""
        return torch.arange(width).view(copies, self.count, -1)[:, kept].flatten()

    def states(self, model: nn.Module, kept: Tensor) -> dict[str, State]:
        """Cut the layers' states down to the `kept` units."""
        states: dict[str, State] = {}
        for name, copies in self.makers.items():
            layer: Any = model.get_submodule(name)
            rows = self.features(kept, layer_types.widths(layer)[0], copies)
            bias = None if layer.bias is None else layer.bias.detach()[rows]
            states[name] = layer_types.state_of(layer, layer_types.matrix_of(layer)[rows], bias)
        for name in self.between:
            states[name] = {
                key: value[self.features(kept, len(value))] if value.ndim else value
                for key, value in model.get_submodule(name).state_dict().items()
            }
        matrix = layer_types.matrix_of(layer := model.get_submodule(self.reader))
        columns = matrix[:, self.features(kept, matrix.shape[1])]
        return states | {self.reader: layer_types.state_of(layer, columns, None)}


def find_groups(watcher: Watcher, layers: Collection[str], are_named: bool) -> list[Group]:
    """Find the groups of these layers, in the order in which they run.

    Args:
        are_named: Whether the user chose the layers. If not, unsuited ones are passed over.

    Raises:
        InputError: If a named layer cannot be narrowed safely, or if no layer can.
    """
    graph, groups, reasons = _Graph(watcher), [], {}
    require_called([*layers] if are_named else [], graph.sources)
    for reader in filter(_RESULT.__ne__, graph.sources):
        try:
            groups.append(graph.group_of(reader))
        except InputError as error:
            for name in graph.sources[reader]:
                reasons[name] = str(error)
            reasons.setdefault(reader, str(error))
    if are_named:
        groups = _chosen(groups, [*layers], reasons)
    else:
        groups = [group for group in groups if group.reader in layers]
    if groups and not _are_safe(watcher, groups):
        unsafe = [group for group in groups if not _are_safe(watcher, [group])] or groups
        if are_named:
            raise InputError(
                f"{short_list(unsafe[0].layers)} cannot be narrowed safely: with fewer units "
                "between "
                "them, the model fails or computes something else. A norm over the units, or a "
                "width that the code has fixed, would do that. Leave them out of layers."
            )
        groups = [group for group in groups if group not in unsafe]
    if not groups:
        raise InputError(
            "No layer of this model can be narrowed. That takes a layer whose outputs only one "
            "other layer reads. To thin single connections instead, name the layers."
        )
    return groups


def _chosen(groups: list[Group], names: list[str], reasons: Mapping[str, str]) -> list[Group]:
    """Take the groups whose layers are all named. Any other named layer brings its partners."""
    chosen = [group for group in groups if set(group.layers) <= set(names)]
    for name in names:
        if not any(name in group.layers for group in chosen):
            own = [g for g in groups if name in g.makers] or [g for g in groups if name == g.reader]
            if not own:
                reason = reasons.get(name, "No other layer reads its outputs.")
                raise InputError(f'"{name}" cannot be narrowed safely. {reason}')
            chosen += own
    return [group for group in groups if group in chosen]


class _Graph:
    """Which layers' outputs reach each layer's input, without passing through a third layer."""

    def __init__(self, watcher: Watcher) -> None:
        self.model = watcher.model
        self.sources: dict[str, dict[str, None]] = defaultdict(dict)
        self.between: dict[str, dict[str, None]] = defaultdict(dict)
        self.multiplications: dict[str, float] = defaultdict(float)
        self._nodes: dict[Any, tuple[str, bool]] = {}
        with ExitStack() as hooks:
            for name, layer in self.model.named_modules():
                if layer_types.mixes_units(layer) or layer_types.is_per_channel(layer):
                    hook = partial(self._note, name)
                    hooks.enter_context(layer.register_forward_hook(hook, with_kwargs=True))
            for tensor in tensors_in(watcher.run(0, with_graph=True)):
                self._trace(_RESULT, tensor)
        self._nodes.clear()

    def group_of(self, reader: str) -> Group:
        """Describe the units that this layer reads, or raise the reason why they must stay."""
        if not (makers := [*self.sources[reader]]):
            raise InputError(
                "No other layer makes its inputs or reads its outputs, or the model runs under "
                "torch.no_grad, which hides how its layers are connected."
            )
        for maker in makers:
            if others := [n for n, own in self.sources.items() if maker in own and n != reader]:
                raise InputError(
                    f'The outputs of "{maker}" reach both "{reader}" and "{others[0]}", as on a '
                    "residual path."
                )
        layers = {name: self.model.get_submodule(name) for name in (*makers, reader)}
        for name, layer in layers.items():
            if isinstance(layer, SparseLinear) or reader in makers:
                raise InputError(f'"{name}" is sparse already, or reads its own outputs.')
            layer_types.require_plain(self.model, name, layer, for_sparse=False)
        if layer_types.matrix_of(layers[reader]).shape[1] > MOST_FEATURES:
            raise InputError(f'"{reader}" reads over {MOST_FEATURES:,} values, which is the limit.')
        read, made = (
            layer_types.widths(layers[reader])[1],
            [layer_types.widths(layers[n])[0] for n in makers],
        )
        head = (
            head_width(parent_of(self.model, makers[0])) if len(made) > 2 or made[0] > read else 1
        )
        count = min(read, *made) // (head or 1)
        if count < 2 or any(width % count for width in (read, *made)):
            raise InputError(f'The widths of "{reader}" and {short_list(makers)} share no units.')
        copies = {name: max(width // read, 1) for name, width in zip(makers, made, strict=True)}
        cost = sum(self.multiplications[name] for name in layers) / count
        return Group(copies, [*self.between[reader]], reader, count, cost)

    def _note(self, name: str, layer: nn.Module, given: Any, named: Any, output: Tensor) -> Tensor:
        if mixes := layer_types.mixes_units(layer):
            self._trace(name, given[0] if given else next(iter(named.values())))
            self.multiplications[name] += output.numel() * layer_types.matrix_of(layer).shape[1]
            output = output.detach().requires_grad_()
        output = output.clone()
        self._nodes[output.grad_fn] = name, mixes
        return output

    def _trace(self, reader: str, x: Tensor) -> None:
        sources, seen, waiting = self.sources[reader], {None}, [x.grad_fn]
        while waiting:
            node: Any = waiting.pop()
            if node not in seen:
                seen.add(node)
                name, mixes = self._nodes.get(node, ("", False))
                if name:
                    (sources if mixes else self.between[reader])[name] = None
                waiting += [] if mixes else [below for below, _ in node.next_functions]


def _are_safe(watcher: Watcher, groups: list[Group]) -> bool:
    """Check that removing about every other unit equals zeroing the weights that read them."""
    model, dense, results = watcher.model, Snapshot(watcher.model), []
    readers = {group.reader: model.get_submodule(group.reader) for group in groups}
    halves = {group.reader: _trial_units(group.count) for group in groups}
    for removing in (False, True):
        outputs: dict[str, Tensor] = {}

        def note(name: str, *call: Any, outputs: dict[str, Tensor] = outputs) -> None:
            outputs[name] = call[-1].detach().clone()

        try:
            for group in groups:
                kept, reader = halves[group.reader], readers[group.reader]
                states = group.states(model, kept) if removing else _ignoring(group, reader, kept)
                set_states(model, states)
            for name, reader in readers.items():
                reader.register_forward_hook(partial(note, name))
            watcher.run(0)
        except (RuntimeError, ValueError, IndexError, AssertionError):
            return False
        finally:
            dense.restore()
        results.append(outputs)
    for group in groups:
        ignored, removed = (each[group.reader] for each in results)
        for other in (g for g in groups if group.reader in g.makers):  # Its outputs were halved.
            axis = -3 if isinstance(readers[group.reader], nn.Conv2d) else -1
            kept = other.features(
                halves[other.reader], ignored.shape[axis], other.makers[group.reader]
            )
            ignored = ignored.index_select(axis, kept.to(ignored.device))
        tolerance = 1e-3 if ignored.itemsize > 2 else 5e-2
        if ignored.shape != removed.shape or not (
            (ignored - removed).float().norm() <= tolerance * ignored.float().norm()
        ):
            return False
    return True


def _trial_units(count: int) -> Tensor:
    """Keep a prime number of units, so that code which splits them into equal parts fails."""
    units = torch.arange(1, count, 2)
    primes = (n for n in range(len(units), 2, -1) if all(n % k for k in range(2, n)))
    return units[: next(primes, 1)]


def _ignoring(group: Group, reader: nn.Module, kept: Tensor) -> dict[str, State]:
    matrix = layer_types.matrix_of(reader)
    columns, zeroed = group.features(kept, matrix.shape[1]), torch.zeros_like(matrix)
    zeroed[:, columns] = matrix[:, columns]
    return {group.reader: layer_types.state_of(reader, zeroed, None)}
