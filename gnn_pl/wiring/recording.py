"""Recording what a model's layers read and give on some batches, and the gradients they get."""

from collections import defaultdict
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import ExitStack, contextmanager, nullcontext, suppress
from dataclasses import dataclass, field
from functools import partial
from typing import Any, Literal, NamedTuple

import torch
from torch import Tensor, nn
from tqdm.auto import tqdm

from gnn_pl.core.errors import InputError
from gnn_pl.wiring.layer_types import input_rows, output_rows
from gnn_pl.wiring.model_calls import loss_in, random_projection, token_masks
from gnn_pl.wiring.residuals import FirstUses

LEAST_ROWS = 16  # From which a layer is refitted.
Layers = Mapping[str, nn.Module]
Gradient = Literal["loss", "outputs", None]


class Rows(NamedTuple):
    """A layer's `(rows, features)` and two `(rows, outputs)` in one batch, without padding.

    In a pass without gradients, `outputs` include whatever the model adds them to at once.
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


class _Enough(Exception):
    """Ends a step once the watched layers have run."""


@dataclass
class Watcher:
    """Runs a model on a list of batches, as often as a search needs.

    Each pass over a batch has the same random numbers, and gives the same rows of each layer.

    Args:
        step: Runs the model on a batch.
        is_plain_call: Whether `step` only calls the model, and so takes no gradients of its own.
        most_rows: Of a layer with more rows in one batch, so many are drawn at random.
    """

    model: nn.Module
    step: Callable[[Any], Any]
    is_plain_call: bool
    batches: Sequence[Any]
    most_rows: int
    seed: int
    bar: tqdm
    _real: dict[tuple[int, torch.Size], Tensor] = field(default_factory=dict)
    _chosen: dict[tuple[int, str], list[tuple[torch.Size, Tensor]]] = field(default_factory=dict)

    def run(self, number: int, with_graph: bool = False) -> Any:
        """Return the step's result for one batch."""
        torch.manual_seed(self.seed + number)
        torch.clear_autocast_cache()  # It may hold the weights of another form of the model.
        with torch.set_grad_enabled(with_graph or not self.is_plain_call):
            return self.step(self.batches[number])

    def each_batch(self, layers: Layers, gradient: Gradient = None) -> Iterator[dict[str, Rows]]:
        """Yield these layers' rows in each batch, in the order of the layers' first calls.

        Args:
            gradient: Whether to take the gradient of the step's loss, or of a random projection
                of the model's outputs. Where none arrives, `gradients` is zero.
        """
        for number in range(len(self.batches)):
            calls = self._calls(number, layers, gradient)
            self._note_padding(number, calls)
            yield {
                name: self._rows(number, name, layers[name], calls.pop(name)) for name in [*calls]
            }
            self.bar.update()

    def _calls(self, number: int, layers: Layers, gradient: Gradient) -> dict[str, list[_Call]]:
        calls: dict[str, list[_Call]] = defaultdict(list)
        known = [self._chosen.get((number, name)) for name in layers]
        left = [sum(map(len, filter(None, known))) if all(known) and not gradient else -1]

        def finish(call: _Call, residual: Tensor | None) -> None:
            if residual is not None:
                call.output = call.output + residual.detach()
            left[0] -= 1
            if not left[0]:
                raise _Enough

        def record(name: str, _: nn.Module, given: Any, named: Any, output: Tensor) -> Tensor:
            x = given[0] if given else next(iter(named.values()))
            calls[name].append(call := _Call(x.detach().clone(), output.detach()))
            if gradient and torch.is_grad_enabled():
                output = output if output.requires_grad else output.detach().requires_grad_()
                output.register_hook(call.receive)
            # The copy keeps the recording, and the hook, safe from a layer that works in place.
            output = output.clone()
            uses.follow(output, partial(finish, call))
            return output

        uses = FirstUses()
        with ExitStack() as hooks, suppress(_Enough):
            for name, layer in layers.items():
                hook = partial(record, name)
                hooks.enter_context(layer.register_forward_hook(hook, with_kwargs=True))
            hooks.enter_context(self._without_weight_gradients())
            with nullcontext() if gradient else uses:
                result = self.run(number, with_graph=bool(gradient))
            if gradient:
                masks = token_masks(self.batches[number])
                with torch.enable_grad():
                    total = (
                        loss_in(result) if gradient == "loss" else random_projection(result, masks)
                    )
                if total is not None and total.requires_grad:
                    total.backward()
        return calls

    @contextmanager
    def _without_weight_gradients(self) -> Iterator[None]:
        """They would take as much memory as the model. A user's own step may need to have them."""

        def drop(weight: Tensor) -> None:
            weight.grad = None

        with ExitStack() as undo:
            for weight in [weight for weight in self.model.parameters() if weight.requires_grad]:
                if self.is_plain_call:
                    undo.callback(weight.requires_grad_(False).requires_grad_)
                else:
                    drop(weight)
                    undo.enter_context(weight.register_post_accumulate_grad_hook(drop))
            yield

    def _note_padding(self, number: int, calls: dict[str, list[_Call]]) -> None:
        """Without a mask, a token is padding if no gradient reaches it in any watched layer."""
        masks = {mask.shape: mask for mask in token_masks(self.batches[number])}
        reached: dict[torch.Size, Tensor] = {}
        for call in (call for own in calls.values() for call in own):
            if call.gradient is not None and call.x.ndim == 3 and not call.x.is_nested:
                found = call.gradient.any(-1).cpu()
                reached[found.shape] = found | reached.get(found.shape, False)
        for shape, real in (reached | masks).items():
            if real.any():
                self._real.setdefault((number, shape), real)

    def _rows(self, number: int, name: str, layer: nn.Module, calls: list[_Call]) -> Rows:
        shapes = [output_rows(layer, call.output).shape[:-1] for call in calls]
        if (number, name) not in self._chosen:
            random = torch.Generator().manual_seed(self.seed + number)
            self._chosen[number, name] = []
            for shape in shapes:
                real = self._real.get((number, shape), torch.ones(shape, dtype=torch.bool))
                places = real.flatten().nonzero()[:, 0]
                if len(places) > self.most_rows:
                    places = places[torch.randperm(len(places), generator=random)]
                self._chosen[number, name].append((shape, places))
        if shapes != [shape for shape, _ in self._chosen[number, name]]:
            raise InputError(
                f'"{name}" gets other rows once the layers before it are thinned, as an expert '
                "does. Leave it out of layers."
            )
        parts = []
        for call, (shape, places) in zip(calls, self._chosen[number, name], strict=True):
            index = torch.unravel_index(places[: self.most_rows], shape) if shape else ()
            outputs = output_rows(layer, call.output)[index].view(
                -1, call.output.size(_axis(layer))
            )
            gradients = torch.zeros_like(outputs)
            if call.gradient is not None:
                # The rows that were drawn stand for all, so that layers' errors can be compared.
                gradients = output_rows(layer, call.gradient)[index].view_as(outputs)
                gradients = gradients * (len(places) / max(len(outputs), 1)) ** 0.5
            parts.append((input_rows(layer, call.x, call.output, index), outputs, gradients))
        rows = Rows(*(torch.cat(each).float() for each in zip(*parts, strict=True)))
        if not rows.inputs.isfinite().all():
            raise InputError(f'"{name}" is fed NaN or infinity. Check the batches.')
        return rows


def _axis(layer: nn.Module) -> int:
    return -3 if isinstance(layer, nn.Conv2d) else -1


def require_called(names: Sequence[str], called: Mapping[str, Any]) -> None:
    """Refuse a layer that the step never called."""
    if unseen := [name for name in names if name not in called]:
        raise InputError(
            f'"{unseen[0]}" was never called, so it cannot be wired. Its weight may be read '
            "directly, as nn.MultiheadAttention does with out_proj. Leave it out of layers."
        )


def require_rows(name: str, seen: int, needed: int) -> None:
    """Refuse to refit a layer from too few rows."""
    if seen < needed:
        raise InputError(
            f'"{name}" saw {seen:,} rows, which are too few to refit it. Give more batches, with '
            f"at least {needed:,} rows or tokens, and raise rows= if you have set it."
        )
