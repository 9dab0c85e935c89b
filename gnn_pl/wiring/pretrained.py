"""Loading a wired Hugging Face model whose standard config cannot describe its layers."""

from pathlib import Path
from typing import Any

import torch

from gnn_pl.core.errors import InputError
from gnn_pl.nn.layers import set_data
from gnn_pl.nn.sparse_forms import is_stored_as_bits
from gnn_pl.wiring.forms import CONFIG_KEY, match_forms, set_states, update_configs


def load_pretrained(path: Path | str, model_class: type | None = None, **settings: Any) -> Any:
    """Load a Hugging Face model that was saved with `save_pretrained` after `wire`.

    Args:
        path: The folder, or a model's name on the hub.
        model_class: The model's class, such as `DistilBertModel`. By default it is the class of
            `transformers` that the folder's config names.
        settings: Passed on to `from_pretrained`.

    Returns:
        The model, with its narrowed or sparse layers.

    Raises:
        InputError: If the model's class is neither given nor named in the config.

    >>> from transformers import BertConfig, BertModel
    >>> from gnn_pl import wire
    >>> sizes = {"hidden_size": 24, "intermediate_size": 40, "num_hidden_layers": 2}
    >>> model = BertModel(BertConfig(vocab_size=50, **sizes))
    >>> summary = wire(model, torch.randint(50, (4, 8, 9)), density=0.5, progress=False)
    >>> model.save_pretrained("small")
    >>> load_pretrained("small").num_parameters() == summary.parameters.after
    True
    """
    import transformers  # It is not needed for anything else.

    if model_class is None:
        config = transformers.AutoConfig.from_pretrained(path, **settings)
        name = next(iter(config.architectures or ()), "")
        model_class = getattr(transformers, name, None)
    if not (
        isinstance(model_class, type) and issubclass(model_class, transformers.PreTrainedModel)
    ):
        raise InputError(f"The class of the model in {path} is not known. Pass it as model_class.")
    sparse: dict[str, torch.Size] = {}

    def __init__(self: Any, config: Any, *arguments: Any, **keywords: Any) -> None:
        model_class.__init__(self, config, *arguments, **keywords)  # type: ignore[misc]
        narrowed = {}
        for name, shapes in _stored_forms(self).items():
            layer, state = self.get_submodule(name), {k: torch.empty(v) for k, v in shapes.items()}
            if "places" not in state:
                narrowed[name] = state
                continue
            # from_pretrained loads only parameters and buffers, so make `places` a buffer.
            is_packed = is_stored_as_bits(len(state["weight"]), layer.weight.numel())
            sparse[name] = layer.weight.shape
            dtype = torch.uint8 if is_packed else torch.int64
            layer.register_buffer("places", state["places"].to(dtype))
            set_data(layer.weight, state["weight"])
        match_forms(self, narrowed)

    parts = {"__init__": __init__, "__module__": model_class.__module__}
    loader_class: Any = type(model_class.__name__, (model_class,), parts)
    model = loader_class.from_pretrained(path, **settings)
    model.__class__ = model_class
    for name, shape in sparse.items():
        layer = model.get_submodule(name)
        state = layer.state_dict()
        del layer.places
        set_data(layer.weight, layer.weight.new_empty(shape))
        set_states(model, {name: state})
    update_configs(model)
    return model


def _stored_forms(model: Any) -> dict[str, dict[str, list[int]]]:
    """Read the layers' shapes from the config, which a model shares with its base model."""
    names, prefix = dict(model.named_modules()), f"{model.base_model_prefix}."
    forms = {}
    for name, shapes in getattr(model.config, CONFIG_KEY, {}).items():
        candidates = name, name.removeprefix(prefix), prefix + name
        if found := next(filter(names.__contains__, candidates), None):
            forms[found] = shapes
    return forms
