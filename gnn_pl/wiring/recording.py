"""Recording how a model uses its layers on some batches: their inputs, outputs and gradients."""

from collections import Counter, defaultdict
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import ExitStack, contextmanager, nullcontext, suppress
from dataclasses import dataclass, field
from functools import partial
from typing import Any, Literal, NamedTuple

import torch
from torch import Tensor, nn
from tqdm.auto import tqdm

from gnn_pl.core.errors import InputError
from gnn_pl.core.torch_private import tensor_version
from gnn_pl.wiring.layer_types import input_rows, mixes_units, output_rows
from gnn_pl.wiring.model_calls import find_loss, random_projection, token_masks
from gnn_pl.wiring.residuals import ResidualTracker
from gnn_pl.wiring.snapshot import Snapshot

MIN_ROWS = 16  # The fewest rows from which a layer can be refitted.
Layers = Mapping[str, nn.Module]
Gradient = Literal["loss", "outputs", None]
_Sample = tuple[torch.Size, Tensor]  # The shape of one call's rows, and the sampled positions.


class LayerRows(NamedTuple):
    """A layer's inputs, outputs and output gradients in one batch, as matrices without padding.

    In a pass without gradients, `outputs` include any residual that is added to them directly.
    """

    inputs: Tensor
    outputs: Tensor
    gradients: Tensor


@dataclass
class _Call:
    x: Tensor
    output: Tensor
    gradient: Tensor | None = None

    def receive(self, gradient: Tensor | None) -> None:
        if gradient is not None:
            self.gradient = gradient.detach() + (0 if self.gradient is None else self.gradient)


class _StopStep(Exception):
    """Ends a step once the recorded layers have run."""


@dataclass
class ActivationRecorder:
    """Runs a model on a list of batches, as often as a search needs, and records its layers.

    Every pass over a batch uses the same random numbers, and samples the same rows of each layer.

    Args:
        step: Runs the model on a batch.
        is_forward_only: Whether `step` only calls the model, and so computes no gradients itself.
        max_rows: The most rows to keep of one layer in one batch. They are sampled at random.
    """

    model: nn.Module
    step: Callable[[Any], Any]
    is_forward_only: bool
    batches: Sequence[Any]
    max_rows: int
    seed: int
    bar: tqdm
    _token_masks: dict[tuple[int, torch.Size], Tensor] = field(default_factory=dict)
    _sampled_rows: dict[tuple[int, str], list[_Sample]] = field(default_factory=dict)

    def run(self, number: int, with_graph: bool = False) -> Any:
        """Return the step's result for one batch."""
        torch.manual_seed(self.seed + number)
        torch.clear_autocast_cache()  # It may hold the weights of another form of the model.
        with torch.set_grad_enabled(with_graph or not self.is_forward_only):
            return self.step(self.batches[number])

    def each_batch(
        self, layers: Layers, gradient: Gradient = None
    ) -> Iterator[dict[str, LayerRows]]:
        """Yield these layers' rows in each batch, in the order of the layers' first calls.

        The `gradient` is that of the step's loss, or of a random projection of the model's outputs.
        It is zero in a layer that it does not reach.
        """
        for number in range(len(self.batches)):
            calls = self._calls(number, layers, gradient)
            self._find_padding(number, calls)
            yield {n: self._rows(number, n, layers[n], calls.pop(n)) for n in list(calls)}
            self.bar.update()

    def _calls(self, number: int, layers: Layers, gradient: Gradient) -> dict[str, list[_Call]]:
        calls: dict[str, list[_Call]] = defaultdict(list)
        known = [self._sampled_rows.get((number, name)) for name in layers]
        # Without gradients, the step can stop after as many calls as an earlier pass has counted.
        calls_left = sum(map(len, filter(None, known))) if all(known) and not gradient else -1

        def finish(call: _Call, residual: Tensor | None) -> None:
            nonlocal calls_left
            if residual is not None:
                call.output = call.output + residual.detach()
            calls_left -= 1
            if not calls_left:
                raise _StopStep

        def record(name: str, _: nn.Module, args: Any, kwargs: Any, output: Tensor) -> Tensor:
            x = args[0] if args else next(iter(kwargs.values()))
            calls[name].append(call := _Call(x.detach().clone(), output.detach()))
            if gradient and torch.is_grad_enabled():
                output = output if output.requires_grad else output.detach().requires_grad_()
                output.register_hook(call.receive)
            # Pass on a copy, so that a later in-place layer cannot change the recording.
            output = output.clone()
            residuals.follow(output, partial(finish, call))
            return output

        residuals = ResidualTracker()
        with ExitStack() as hooks, suppress(_StopStep):
            for name, layer in layers.items():
                hook = partial(record, name)
                hooks.enter_context(layer.register_forward_hook(hook, with_kwargs=True))
            hooks.enter_context(self._without_weight_gradients())
            with nullcontext() if gradient else residuals:
                result = self.run(number, with_graph=bool(gradient))
            if gradient:
                masks = token_masks(self.batches[number])
                with torch.enable_grad():
                    is_loss = gradient == "loss"
                    total = find_loss(result) if is_loss else random_projection(result, masks)
                if total is not None and total.requires_grad:
                    total.backward()
        return calls

    @contextmanager
    def _without_weight_gradients(self) -> Iterator[None]:
        """Keep no weight gradients, to save memory. A user's step may still compute them."""

        def drop(weight: Tensor) -> None:
            weight.grad = None

        with ExitStack() as undo:
            for weight in [weight for weight in self.model.parameters() if weight.requires_grad]:
                if self.is_forward_only:
                    undo.callback(weight.requires_grad_(False).requires_grad_)
                else:
                    drop(weight)
                    undo.enter_context(weight.register_post_accumulate_grad_hook(drop))
            yield

    def _find_padding(self, number: int, calls: dict[str, list[_Call]]) -> None:
        """Mark padding by the batch's masks, or else as the tokens that no gradient reaches."""
        masks = {mask.shape: mask for mask in token_masks(self.batches[number])}
        reached: dict[torch.Size, Tensor] = {}
        for call in (call for layer_calls in calls.values() for call in layer_calls):
            if call.gradient is not None and call.x.ndim == 3 and not call.x.is_nested:
                found = call.gradient.any(-1).cpu()
                reached[found.shape] = found | reached.get(found.shape, False)
        for shape, is_token in (reached | masks).items():
            if is_token.any():
                self._token_masks.setdefault((number, shape), is_token)

    def _rows(self, number: int, name: str, layer: nn.Module, calls: list[_Call]) -> LayerRows:
        shapes = [output_rows(layer, call.output).shape[:-1] for call in calls]
        if (number, name) not in self._sampled_rows:
            generator = torch.Generator().manual_seed(self.seed + number)
            self._sampled_rows[number, name] = []
            for shape in shapes:
                all_rows = torch.ones(shape, dtype=torch.bool)
                is_token = self._token_masks.get((number, shape), all_rows)
                positions = is_token.flatten().nonzero()[:, 0]
                if len(positions) > self.max_rows:
                    positions = positions[torch.randperm(len(positions), generator=generator)]
                self._sampled_rows[number, name].append((shape, positions))
        if shapes != [shape for shape, _ in self._sampled_rows[number, name]]:
            raise InputError(
                f'"{name}" gets different rows once the layers before it are pruned, as in a '
                "mixture of experts. Leave it out of layers."
            )
        parts = []
        for call, (shape, positions) in zip(calls, self._sampled_rows[number, name], strict=True):
            index = torch.unravel_index(positions[: self.max_rows], shape) if shape else ()
            all_outputs = output_rows(layer, call.output)
            outputs = all_outputs[index].view(-1, all_outputs.size(-1))
            gradients = torch.zeros_like(outputs)
            if call.gradient is not None:
                # Scale the sample up to all rows, so that layers' errors can be compared.
                gradients = output_rows(layer, call.gradient)[index].view_as(outputs)
                gradients = gradients * (len(positions) / max(len(outputs), 1)) ** 0.5
            parts.append((input_rows(layer, call.x, call.output, index), outputs, gradients))
        rows = LayerRows(*(torch.cat(each).float() for each in zip(*parts, strict=True)))
        if not rows.inputs.isfinite().all():
            raise InputError(f'"{name}" receives NaN or infinity. Check the batches.')
        return rows


class LayerUsage(NamedTuple):
    """What one step did with the model's linear layers and convolutions."""

    rows: Counter[nn.Module]  # How many rows each layer read, without padding.
    with_gradients: set[nn.Module]  # The layers that ran with gradients enabled.
    read_only: set[nn.Module]  # The layers that ran, and whose weights the step did not change.


def trace_layer_usage(recorder: ActivationRecorder) -> LayerUsage:
    """Run the first batch to see how it uses the layers, and then restore the model."""
    rows, with_gradients = Counter[nn.Module](), set[nn.Module]()
    token_counts = {mask.shape: int(mask.sum()) for mask in token_masks(recorder.batches[0])}

    def count(layer: nn.Module, _: Any, output: Any) -> None:
        shape = output_rows(layer, output).shape[:-1]
        rows[layer] += token_counts.get(shape, shape.numel())
        with_gradients.update([layer] * (recorder.is_forward_only or torch.is_grad_enabled()))

    snapshot = Snapshot(recorder.model)
    versions = {layer: _weight_versions(layer) for layer in recorder.model.modules()}
    for layer in filter(mixes_units, versions):
        layer.register_forward_hook(count)
    recorder.run(0)
    read_only = {layer for layer in rows if _weight_versions(layer) == versions[layer]}
    snapshot.restore()  # This also removes the hooks, and resets batch norms' statistics.
    return LayerUsage(rows, with_gradients, read_only)


def _weight_versions(layer: nn.Module) -> list[tuple[int, int]]:
    weights = (w for w in layer.parameters(recurse=False) if not nn.parameter.is_lazy(w))
    return [(tensor_version(weight), weight.data_ptr()) for weight in weights]


def require_called(names: Sequence[str], called: Mapping[str, Any]) -> None:
    """Raise if the step never called one of the named layers."""
    if unseen := [name for name in names if name not in called]:
        raise InputError(
            f'"{unseen[0]}" was never called, so it cannot be wired. Its weight may be read '
            "directly, as nn.MultiheadAttention does with out_proj. Leave it out of layers."
        )


def require_rows(name: str, seen: int, needed: int) -> None:
    """Raise if a layer has seen too few rows to be refitted."""
    if seen < needed:
        raise InputError(
            f'"{name}" saw {seen:,} rows, which are too few to refit it. Give more batches, with '
            f"at least {needed:,} rows or tokens, and raise rows= if you have set it."
        )
