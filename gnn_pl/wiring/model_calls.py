"""Calling a user's model on one batch, and finding the masks, loss and outputs involved."""

from collections.abc import Iterator, Mapping
from dataclasses import fields, is_dataclass
from typing import Any

import torch
from torch import Tensor, nn

from gnn_pl.core.errors import InputError

_TOKENS_PER_PIECE = 256
_TEMPERATURE = 2  # Softens a classifier's probabilities, so that its confident rows count too.


def call_model(model: nn.Module, batch: Any) -> Any:
    """Call the model with a dictionary as keywords, or with the first entry of a tuple or list."""
    device = next(model.parameters()).device

    def to_device(value: Any) -> Any:
        if not isinstance(value, Tensor):
            return value
        return value.to(device, copy=value.is_inference())  # Autograd refuses inference tensors.

    inputs = batch[0] if isinstance(batch, tuple | list) else batch
    try:
        if isinstance(inputs, Mapping):
            return model(**{key: to_device(value) for key, value in inputs.items()})
        return model(to_device(inputs))
    except TypeError as error:
        raise InputError(
            f"The model cannot be called with this batch: {error}. A dictionary is passed as "
            "keywords, and of a tuple only the first entry. For any other call, give step=."
        ) from error


def split_by_length(model: Any, batch: Any) -> list[Any]:
    """Split a Hugging Face text batch into pieces with little padding. Leave others whole."""
    mask = batch.get("attention_mask") if isinstance(batch, Mapping) else None
    has_one_sequence = getattr(getattr(model, "config", None), "is_encoder_decoder", True) is False
    if not (has_one_sequence and isinstance(mask, Tensor) and mask.ndim == 2):
        return [batch]
    if any(getattr(v, "shape", None) not in (mask.shape, mask.shape[:1]) for v in batch.values()):
        return [batch]
    ends = ((mask != 0) * torch.arange(1, mask.shape[1] + 1, device=mask.device)).amax(1)
    rows, pieces = ends.argsort(descending=True, stable=True), []
    while len(rows) and (end := int(ends[rows[0]])):
        piece, rows = rows.tensor_split([max(_TOKENS_PER_PIECE // end, 1)])
        pieces.append({k: v[piece, :end] if v.ndim == 2 else v[piece] for k, v in batch.items()})
    return pieces


def find_tensors(value: Any) -> Iterator[Tensor]:
    """Yield the tensors in nested dictionaries, sequences and dataclasses."""
    if isinstance(value, Tensor):
        yield value
    elif isinstance(value, Mapping | tuple | list):
        for inner in value.values() if isinstance(value, Mapping) else value:
            yield from find_tensors(inner)
    elif is_dataclass(value):
        yield from find_tensors([getattr(value, field.name) for field in fields(value)])


def token_masks(batch: Any) -> list[Tensor]:
    """Find a batch's masks, `(sequences, tokens)`, and convert them to be false for padding."""
    if isinstance(batch, tuple | list):
        return [mask for part in batch for mask in token_masks(part)]
    masks = []
    for key, value in batch.items() if isinstance(batch, Mapping) else ():
        if not isinstance(value, Tensor):
            masks += token_masks(value) if isinstance(value, Mapping) else []
        elif value.ndim == 2 and str(key).endswith(("attention_mask", "padding_mask")):
            masks.append((value.cpu() != 0) == str(key).endswith("attention_mask"))
    return masks


def find_loss(result: Any) -> Tensor | None:
    """Find the loss in a step's result: the result itself, or its entry `loss`."""
    loss = result.get("loss") if isinstance(result, Mapping) else result
    return loss if isinstance(loss, Tensor) and loss.ndim == 0 else None


def find_outputs(result: Any) -> list[Tensor]:
    """Find the model's outputs in a step's result: its `logits`, or else all its float tensors."""
    if isinstance(result, Mapping) and "logits" in result:
        return [torch.as_tensor(result["logits"])]
    return [tensor for tensor in find_tensors(result) if tensor.is_floating_point() and tensor.ndim]


def drop_padding(outputs: Tensor, masks: list[Tensor]) -> Tensor:
    """Drop the padding from `(sequences, tokens, width)`. Other outputs stay as they are."""
    mask = next((mask for mask in masks if mask.shape == outputs.shape[:-1]), None)
    return outputs if mask is None else outputs[mask.to(outputs.device)]


def random_projection(result: Any, masks: list[Tensor]) -> Tensor | None:
    """Project the outputs on a random direction, whose gradients show what the outputs depend on.

    It needs no labels. For `logits`, the gradient's covariance is the Fisher information. Several
    outputs count equally, whatever their scales. If the result has nothing but a loss, that is
    returned.
    """
    found = [drop_padding(y, masks).float() for y in find_outputs(result) if y.requires_grad]
    if not found:
        if find_loss(result) is None and result is not None and not find_outputs(result):
            raise InputError(
                "The step must return a loss or the model's outputs, but returned "
                f"{type(result).__name__}."
            )
        return find_loss(result)
    if len(found) > 1:
        found = [each / each.detach().norm().clamp(min=1e-12) for each in found]
    outputs = found[0] if len(found) == 1 else torch.cat([each.flatten() for each in found])
    direction = torch.randn_like(outputs)
    if isinstance(result, Mapping) and "logits" in result and outputs.shape[-1] > 1:
        temperature = 1 if outputs.shape[-1] > 5000 else _TEMPERATURE
        probabilities = (outputs.detach() / temperature).softmax(-1)
        direction *= probabilities.sqrt()
        direction -= probabilities * direction.sum(-1, keepdim=True)
    return (outputs * direction).sum()
