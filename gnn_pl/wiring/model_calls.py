"""Running a user's model on one batch, and making sense of the batch and of the result."""

from collections.abc import Iterator, Mapping
from dataclasses import fields, is_dataclass
from typing import Any

import torch
from torch import Tensor, nn

from gnn_pl.core.errors import InputError

_TOKENS = 256  # In one piece of a batch of texts.
_SOFTENING = 2  # The temperature of a classifier, so that its confident rows count too.


def call_model(model: nn.Module, batch: Any) -> Any:
    """Pass a dictionary as keywords. Of a tuple or a list, pass the first entry."""
    device = next(model.parameters()).device

    def placed(value: Any) -> Any:
        if not isinstance(value, Tensor):
            return value
        return value.to(device, copy=value.is_inference())  # Autograd cannot keep such a tensor.

    given = batch[0] if isinstance(batch, tuple | list) else batch
    try:
        if isinstance(given, Mapping):
            return model(**{key: placed(value) for key, value in given.items()})
        return model(placed(given))
    except TypeError as error:
        raise InputError(
            f"The model cannot be called with this batch: {error}. A dictionary is passed as "
            "keywords, and of a tuple only the first entry. For any other call, give step=."
        ) from error


def without_padding(model: Any, batch: Any) -> list[Any]:
    """Cut a Hugging Face model's batch of texts into small ones with little padding.

    That saves much of the time and the memory. Any other batch comes back whole.
    """
    mask = batch.get("attention_mask") if isinstance(batch, Mapping) else None
    has_one_text = getattr(getattr(model, "config", None), "is_encoder_decoder", True) is False
    if not (has_one_text and isinstance(mask, Tensor) and mask.ndim == 2):
        return [batch]
    if any(getattr(v, "shape", None) not in (mask.shape, mask.shape[:1]) for v in batch.values()):
        return [batch]
    ends = ((mask != 0) * torch.arange(1, mask.shape[1] + 1, device=mask.device)).amax(1)
    rows, pieces = ends.argsort(descending=True, stable=True), []
    while len(rows) and (end := int(ends[rows[0]])):
        own, rows = rows.tensor_split([max(_TOKENS // end, 1)])
        pieces.append({k: v[own, :end] if v.ndim == 2 else v[own] for k, v in batch.items()})
    return pieces


def tensors_in(value: Any) -> Iterator[Tensor]:
    """Yield the tensors in nested dictionaries, sequences and dataclasses."""
    if isinstance(value, Tensor):
        yield value
    elif isinstance(value, Mapping | tuple | list):
        for inner in value.values() if isinstance(value, Mapping) else value:
            yield from tensors_in(inner)
    elif is_dataclass(value):
        yield from tensors_in([getattr(value, field.name) for field in fields(value)])


def token_masks(batch: Any) -> list[Tensor]:
    """Find a batch's masks of `(sequences, tokens)`, and make them true for real tokens."""
    if isinstance(batch, tuple | list):
        return [mask for part in batch for mask in token_masks(part)]
    masks = []
    for key, value in batch.items() if isinstance(batch, Mapping) else ():
        if not isinstance(value, Tensor):
            masks += token_masks(value) if isinstance(value, Mapping) else []
        elif value.ndim == 2 and str(key).endswith(("attention_mask", "padding_mask")):
            masks.append((value.cpu() != 0) == str(key).endswith("attention_mask"))
    return masks


def loss_in(result: Any) -> Tensor | None:
    """Find the loss in a step's result: the result itself, or its entry `loss`."""
    loss = result.get("loss") if isinstance(result, Mapping) else result
    return loss if isinstance(loss, Tensor) and loss.ndim == 0 else None


def outputs_in(result: Any) -> list[Tensor]:
    """Find the model's outputs in a step's result: its `logits`, or all its tensors of floats."""
    if isinstance(result, Mapping) and "logits" in result:
        return [torch.as_tensor(result["logits"])]
    return [tensor for tensor in tensors_in(result) if tensor.is_floating_point() and tensor.ndim]


def real_rows(outputs: Tensor, masks: list[Tensor]) -> Tensor:
    """Drop the padding from `(sequences, tokens, width)`. Other outputs stay as they are."""
    mask = next((mask for mask in masks if mask.shape == outputs.shape[:-1]), None)
    return outputs if mask is None else outputs[mask.to(outputs.device)]


def random_projection(result: Any, masks: list[Tensor]) -> Tensor | None:
    """Make a scalar whose squared gradient says how much the model's outputs depend on a value.

    It needs no labels. For `logits`, the gradient's covariance is the Fisher information. Several
    outputs count equally, whatever their scales. If the result has nothing but a loss, that is
    returned.
    """
    found = [real_rows(each, masks).float() for each in outputs_in(result) if each.requires_grad]
    if not found:
        if loss_in(result) is None and result is not None and not outputs_in(result):
            raise InputError(
                "The step must return a loss or the model's outputs, but returned "
                f"{type(result).__name__}."
            )
        return loss_in(result)
    if len(found) > 1:
        found = [each / each.detach().norm().clamp(min=1e-12) for each in found]
    outputs = found[0] if len(found) == 1 else torch.cat([each.flatten() for each in found])
    direction = torch.randn_like(outputs)
    if isinstance(result, Mapping) and "logits" in result and outputs.shape[-1] > 1:
        chances = (outputs.detach() / (1 if outputs.shape[-1] > 5000 else _SOFTENING)).softmax(-1)
        direction *= chances.sqrt()
        direction -= chances * direction.sum(-1, keepdim=True)
    return (outputs * direction).sum()
