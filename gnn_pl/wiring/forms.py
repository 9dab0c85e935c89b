"""Changing a layer's form to match a state dict. The form is its type and shapes: sparse or narrow.

A layer changes in place and keeps its parameter objects, so its hooks, and any list or optimiser
that holds it, stay valid.
"""

import copy
from collections.abc import Mapping
from typing import Any, TypeVar

import torch
from torch import Tensor, nn

from gnn_pl.core.errors import InputError
from gnn_pl.nn.layers import SparseLinear, set_data
from gnn_pl.wiring.layer_types import is_linear, is_per_channel, is_transposed, mixes_units, widths

Module = TypeVar("Module", bound=nn.Module)
State = Mapping[str, Tensor]
# The names of attention modules' head size, and of the sizes that scale with the number of heads.
_HEAD_WIDTHS = "head_dim", "attention_head_size", "dim_per_head", "head_size"
_HEAD_COUNTS = (
    *("num_heads", "n_heads", "n_head", "heads", "num_attention_heads", "num_key_value_heads"),
    *("all_head_size", "split_size", "inner_dim", "attn_dim"),
)
# The keys of Hugging Face configs that give the width of a feed-forward block.
_CONFIG_WIDTHS = (
    *("intermediate_size", "hidden_dim", "n_inner", "d_ff", "ffn_dim"),
    *("encoder_ffn_dim", "decoder_ffn_dim"),
)
CONFIG_KEY = "gnn_pl_layers"


def accept_wiring(module: Module) -> Module:
    """Let a module load a state in which `wire` or `Wire` has made layers sparse or narrower.

    Call it in your module's `__init__`, and `load_from_checkpoint` restores the wired model.

    Args:
        module: Any `nn.Module`. It changes only when it loads such a state.

    Returns:
        The same module.

    >>> wired = nn.Sequential(SparseLinear(torch.eye(3)))
    >>> fresh = accept_wiring(nn.Sequential(nn.Linear(3, 3)))
    >>> _ = fresh.load_state_dict(wired.state_dict())
    >>> fresh[0]
    SparseLinear(in_features=3, out_features=3, connections=3)
    """
    if "_accepts_wiring" not in vars(module):
        module.register_load_state_dict_pre_hook(_follow_state)
        module.register_load_state_dict_post_hook(_after_loading)
        vars(module)["_accepts_wiring"] = True
    return module


def set_states(model: nn.Module, states: Mapping[str, State]) -> None:
    """Load a state of any form into each named layer, without overwriting its old tensors."""
    match_forms(model, states)
    for name, state in states.items():
        layer = model.get_submodule(name)
        for parameter in layer.parameters(recurse=False):
            set_data(parameter, torch.empty_like(parameter.data))
        for key, buffer in layer.named_buffers(recurse=False):
            setattr(layer, key, buffer.clone())
        layer.load_state_dict(state)


def match_forms(model: nn.Module, states: Mapping[str, State]) -> None:
    """Make each named layer sparse or narrower, as needed to load its state."""
    attentions: dict[nn.Module, tuple[int, int]] = {}
    for name, state in states.items():
        layer = model.get_submodule(name)
        if "places" in state and is_linear(layer) and not isinstance(layer, SparseLinear):
            _make_sparse(model, layer)
        elif _is_narrower(layer, state):
            before = widths(layer)[0] if mixes_units(layer) else 0
            _resize(layer, state)
            if before and widths(layer)[0] != before:
                attentions[parent_of(model, name)] = widths(layer)[0], before
    for parent, (after, before) in attentions.items():
        for key in _HEAD_COUNTS if head_width(parent) else ():
            if type(count := getattr(parent, key, None)) is int:
                setattr(parent, key, count * after // before)


def require_replaceable(model: nn.Module, name: str, layer: Any, for_sparse: bool) -> None:
    """Raise if the weight cannot be replaced or, `for_sparse`, if the layer's class is needed."""
    parameters, added = dict(layer.named_parameters(recurse=False)), set[str]()
    for kind in type(layer).__mro__:
        if kind in (nn.Linear, nn.Conv2d, nn.Module, SparseLinear) or is_transposed(layer):
            break
        added |= {key for key in vars(kind) if not key.startswith("__")} - {"reset_parameters"}
    has_plain_weight = "weight" in parameters and parameters["weight"].is_floating_point()
    if "forward" in added or not has_plain_weight:
        raise InputError(
            f'"{name}" has a custom forward, or a weight that is computed, as by pruning, '
            "quantisation or weight norm. Make it a plain layer, or leave it out of layers."
        )
    if nn.parameter.is_lazy(layer.weight):
        raise InputError(f'"{name}" has no size yet. Call the module once before wiring it.')
    if for_sparse and added:
        raise InputError(
            f'"{name}" is a {type(layer).__name__}, whose {min(added)} a SparseLinear would lack. '
            "Make it a plain nn.Linear, or leave it out of layers."
        )
    parameter_ids = set(map(id, parameters.values()))
    for other, owner in model.named_modules():
        if owner is not layer and parameter_ids & set(map(id, owner.parameters(recurse=False))):
            raise InputError(
                f'The weights of "{name}" are tied to those of "{other}", and wiring it would '
                "untie them. Leave it out of layers, or give it separate weights."
            )


def parent_of(model: nn.Module, name: str) -> nn.Module:
    """Find the module that holds the named layer."""
    return model.get_submodule(name.rpartition(".")[0])


def head_width(module: nn.Module) -> int | None:
    """Return the width of one attention head, or `None` for any other kind of module."""
    found = (getattr(module, key, None) for key in _HEAD_WIDTHS)
    return next((width for width in found if type(width) is int), None)


def is_wired(layer: nn.Module) -> bool:
    """Check whether the layer is sparse or has been narrowed."""
    return isinstance(layer, SparseLinear) or "_dense_widths" in vars(layer)


def dense_widths(layer: nn.Module) -> tuple[int, int]:
    """Return the layer's `(outputs, inputs)` from before it was first narrowed."""
    return vars(layer).get("_dense_widths") or widths(layer)


def update_configs(model: nn.Module) -> None:
    """Write the layers' new forms into the config of each Hugging Face model within `model`."""
    # Check the class, since a wrapper such as torch.compile's forwards its model's attributes.
    if not (hasattr(type(model), "save_pretrained") and hasattr(model, "config")):
        for child in model.children():
            update_configs(child)
        return
    owner: Any = model
    changed = {
        name: {key: list(value.shape) for key, value in layer.state_dict().items()}
        for name, layer in model.named_modules()
        if "_dense_widths" in vars(layer)
    }
    if changed:
        # An adapter's config would name the dense original as its base, and load on top of that.
        owner.name_or_path = owner.config.name_or_path = ""
        vars(owner.config).pop(CONFIG_KEY, None)
        if not _write_width_to_config(owner):
            setattr(owner.config, CONFIG_KEY, changed)


def _write_width_to_config(model: Any) -> bool:
    """Set the config's feed-forward width, and return true, if that describes the whole model."""
    narrowed = {
        widths(layer)[1]
        for layer in model.modules()
        if mixes_units(layer) and widths(layer)[1] != dense_widths(layer)[1]
    }
    keys = [key for key in _CONFIG_WIDTHS if hasattr(model.config, key)]
    if len(narrowed) != 1 or not keys:
        return False
    overrides = dict.fromkeys(keys, narrowed.pop())
    (config := copy.deepcopy(model.config)).update(overrides)
    try:
        with torch.device("meta"):
            rebuilt = type(model)(config)
    except TypeError:  # The class needs more than its config.
        return False
    shapes = [{k: v.shape for k, v in each.state_dict().items()} for each in (model, rebuilt)]
    if shapes[0] == shapes[1]:
        model.config.update(overrides)
    return shapes[0] == shapes[1]


def _follow_state(module: nn.Module, state: dict[str, Any], prefix: str, *_: Any) -> None:
    keys = "weight", "bias", "places", "running_mean", "running_var"
    states = {}
    for name, _layer in module.named_modules():
        start = f"{prefix}{name}." if name else prefix
        states[name] = {key: state[start + key] for key in keys if start + key in state}
    match_forms(module, states)


def _after_loading(module: nn.Module, _: Any) -> None:
    update_configs(module)


def _is_narrower(layer: Any, state: State) -> bool:
    if isinstance(layer, SparseLinear) or not (mixes_units(layer) or is_per_channel(layer)):
        return False
    key = "weight" if "weight" in state else "running_mean"
    new, old = state.get(key), getattr(layer, key, None)
    if new is None or old is None or nn.parameter.is_lazy(old) or new.shape == old.shape:
        return False
    return new.shape[2:] == old.shape[2:] and all(map(int.__le__, new.shape, old.shape))


def _resize(layer: Any, state: State) -> None:
    vars(layer)["_dense_widths"] = dense_widths(layer) if mixes_units(layer) else None
    for key, value in state.items():
        if isinstance(old := getattr(layer, key), nn.Parameter) and old.shape != value.shape:
            set_data(old, old.new_zeros(value.shape))
        elif old.shape != value.shape:
            setattr(layer, key, old.new_zeros(value.shape))
    if mixes_units(layer):
        outputs, inputs = widths(layer)
        sizes = dict.fromkeys(["out_features", "out_channels", "nf"], outputs)
        sizes |= dict.fromkeys(["in_features", "in_channels", "nx"], inputs)
    else:
        keys = "num_features", "num_parameters", "in_channels", "out_channels", "groups"
        sizes = dict.fromkeys(keys, len(next(iter(state.values()))))
    vars(layer).update({key: size for key, size in sizes.items() if key in vars(layer)})


def _make_sparse(model: nn.Module, layer: Any) -> None:
    """Turn a dense layer into a `SparseLinear` that has no connection yet."""
    vars(layer)["_dense_widths"] = dense_widths(layer)
    layer.__class__, layer.compiled = SparseLinear, True
    set_data(layer.weight, layer.weight.new_zeros(0, 1))
    layer.connect(torch.zeros(0, dtype=torch.int64, device="cpu"))
    # In evaluation mode these modules have a fused path that needs dense weights. Turn it off.
    for owner in model.modules():
        if isinstance(owner, nn.TransformerEncoderLayer) and layer in owner.children():
            owner.activation_relu_or_gelu = 0
        if isinstance(owner, nn.TransformerEncoder) and layer in owner.modules():
            owner.use_nested_tensor = False
