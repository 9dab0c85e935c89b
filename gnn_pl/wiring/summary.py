"""What wiring did to a model's size, speed and outputs."""

import statistics
import time
from collections import deque
from contextlib import ExitStack
from dataclasses import dataclass
from typing import Any, NamedTuple

import torch
from torch import Tensor, nn

from gnn_pl.nn.layers import SparseLinear
from gnn_pl.wiring.forms import dense_widths
from gnn_pl.wiring.layer_types import mixes_units, widths
from gnn_pl.wiring.model_calls import drop_padding, find_outputs, find_tensors, token_masks
from gnn_pl.wiring.recording import ActivationRecorder
from gnn_pl.wiring.snapshot import Snapshot

_TIMING_ROUNDS = 3  # In each round, the dense and the wired model are timed in turn.


class Change(NamedTuple):
    """A measurement `before` wiring, and `after`."""

    before: float
    after: float


@dataclass
class WiringSummary:
    """What `wire` did. Print it for a short table.

    Args:
        search: The name of the search that was used.
        layers: What each changed layer now has, such as `307 of 3,072 outputs`.
        parameters: The number of the model's parameters.
        bytes: The size of the model's `state_dict`.
        seconds: The time of one held-out batch. This, `agreement` and `error` are `None` if no
            batch was held out.
        agreement: The share of the held-out rows or tokens whose largest output is the same as in
            the dense model. For a classifier, that is the predicted class. It is `None` for a model
            with a single output value.
        error: The norm of the change in the outputs, relative to the norm of the dense outputs. For
            a model that returns several tensors, this and `agreement` are the worst tensor's.

    >>> print(WiringSummary("units", {}, Change(400, 100), Change(1600, 400)).parameters.after)
    100
    """

    search: str
    layers: dict[str, str]
    parameters: Change
    bytes: Change
    seconds: Change | None = None
    agreement: float | None = None
    error: float | None = None

    def __str__(self) -> str:
        lines = [f"{name} has {what}." for name, what in self.layers.items()]
        lines.append(f"{f'search={self.search}':<16}{'before':>14}{'after':>14}{'ratio':>8}")
        for label, change, unit, digits in (
            ("parameters", self.parameters, 1, 0),
            ("megabytes", self.bytes, 1e-6, 2),
            ("ms for a batch", self.seconds, 1e3, 2),
        ):
            if change:
                cells = "".join(f"{unit * value:>14,.{digits}f}" for value in change)
                lines.append(f"{label:<16}{cells}{change.after / change.before:>8.2f}")
        if self.error is not None:
            lines.append(f"On held-out batches, the outputs differ by {self.error:.1%}.")
        if self.agreement is not None:
            lines.append(f"The largest output is unchanged in {self.agreement:.1%} of the rows.")
        return "\n".join(lines)


def summarize(
    held_out: ActivationRecorder, dense: Snapshot, changed: list[str], search: str
) -> WiringSummary:
    """Compare the wired model with its `dense` snapshot, and leave it wired."""
    model, wired = held_out.model, Snapshot(held_out.model)
    layers = {name: model.get_submodule(name) for name in changed}
    described = {name: _describe(layer) for name, layer in layers.items() if mixes_units(layer)}

    def measure_both(measure: Any, *arguments: Any) -> list[Any]:
        results = []
        for snapshot in (dense, wired):
            snapshot.restore()
            model.eval()
            results.append(measure(*arguments))
        return results

    parameters = Change(*measure_both(lambda: sum(weight.numel() for weight in model.parameters())))
    stored_bytes = Change(*measure_both(_stored_bytes, model))
    summary = WiringSummary(search, described, parameters, stored_bytes)
    if not held_out.batches:
        return summary
    times = [measure_both(_seconds, held_out) for _ in range(_TIMING_ROUNDS)]
    summary.seconds = Change(*map(statistics.median, zip(*times, strict=True)))
    sums = []
    for number in range(len(held_out.batches)):
        before, after = measure_both(_outputs, held_out, number)
        if [each.shape for each in before] != [each.shape for each in after]:
            return summary
        sums += [torch.stack([*map(_compare, before, after)])] if before else []
    if sums:
        same, rows, errors, sizes = torch.stack(sums).sum(0).T
        summary.error = float((errors / sizes.clamp(min=1e-30)).max().sqrt())
        summary.agreement = float((same / rows)[rows > 0].min()) if rows.any() else None
    return summary


def _compare(before: Tensor, after: Tensor) -> Tensor:
    """Return the agreeing rows, all rows, the squared error and the dense squared norm."""
    same = before.argmax(-1) == after.argmax(-1)
    has_argmax = before.ndim > 1 and before.shape[-1] > 1
    counts = (same.sum(), same.numel()) if has_argmax else (0, 0)
    sums = *counts, (after - before).square().sum(), before.square().sum()
    return torch.tensor([float(value) for value in sums])


def _describe(layer: nn.Module) -> str:
    (outputs, inputs), (all_outputs, all_inputs) = widths(layer), dense_widths(layer)
    if isinstance(layer, SparseLinear):
        return f"{len(layer.weight):,} of {outputs * inputs:,} connections"
    sides = (outputs, all_outputs, "outputs"), (inputs, all_inputs, "inputs")
    parts = [f"{now:,} of {then:,} {side}" for now, then, side in sides if now != then]
    return " and ".join(parts) or "all of its units"


def _stored_bytes(model: nn.Module) -> int:
    tensors = find_tensors(model.state_dict(keep_vars=True))
    return sum({id(tensor): tensor.nbytes for tensor in list(tensors)}.values())


def _seconds(recorder: ActivationRecorder) -> float:
    torch.clear_autocast_cache()
    for _ in range(2):  # The first call warms up.
        began = time.perf_counter()
        with torch.no_grad():
            result = (
                recorder.step(recorder.batches[0]) if recorder.is_forward_only else recorder.run(0)
            )
        for tensor in find_tensors(result):
            tensor.detach().flatten()[:1].cpu()  # A GPU must finish its work.
    return time.perf_counter() - began


def _outputs(recorder: ActivationRecorder, number: int) -> list[Tensor]:
    """Return the step's outputs or, if it returns only a loss, those of the last layer called."""
    last = deque[Tensor](maxlen=1)
    with ExitStack() as hooks:
        for layer in filter(mixes_units, recorder.model.modules()):
            hooks.enter_context(layer.register_forward_hook(lambda *call: last.append(call[-1])))
        outputs = find_outputs(recorder.run(number)) or find_outputs(list(last))
    masks = token_masks(recorder.batches[number])
    return [drop_padding(each.detach(), masks).float() for each in outputs]
