"""Index tensors that move with their module, but that weight averaging leaves alone."""

from collections.abc import Mapping
from typing import Any, Self

import torch
from torch import Tensor, nn


class WithIndices(nn.Module):
    """A module that keeps its indices out of `buffers()`, which a running average would blend."""

    _host_indices: Mapping[str, Tensor] = {}  # CPU copies, which survive the meta device.
    _stored_index_names: tuple[str, ...] = ()

    def register_indices(self, name: str, indices: Tensor, persistent: bool = False) -> None:
        """Register an integer tensor, as `register_buffer` would.

        Args:
            name: The attribute that will hold the tensor.
            indices: The tensor, which follows the module to any device.
            persistent: Whether the tensor is saved in the module's `state_dict`.
        """
        self._host_indices = {**self._host_indices, name: indices.cpu()}
        self._stored_index_names += (name,) * persistent
        setattr(self, name, indices.to(torch.get_default_device()) if indices.is_cpu else indices)

    def _apply(self, fn: Any, recurse: bool = True) -> Self:
        for name, indices in self._host_indices.items():
            setattr(self, name, indices.to(fn(getattr(self, name)[:0]).device))
        return super()._apply(fn, recurse)

    def _save_to_state_dict(self, state: dict[str, Any], prefix: str, *others: Any) -> None:
        super()._save_to_state_dict(state, prefix, *others)
        state.update({prefix + name: getattr(self, name) for name in self._stored_index_names})

    def _load_from_state_dict(self, state: dict[str, Any], prefix: str, *others: Any) -> None:
        names = {prefix + name: name for name in self._stored_index_names if prefix + name in state}
        for key, name in names.items():
            self._host_indices = {**self._host_indices, name: state[key].cpu().clone()}
            setattr(self, name, self._host_indices[name].to(getattr(self, name).device))
        rest = {key: value for key, value in state.items() if key not in names}
        super()._load_from_state_dict(rest, prefix, *others)
