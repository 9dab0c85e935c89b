"""Tensors of indices that move with their module, and that nothing averages."""

from collections.abc import Mapping
from typing import Any, Self

import torch
from torch import Tensor, nn


class WithIndices(nn.Module):
    """A module that keeps its indices out of `buffers()`, which a running average would blend."""

    _host_indices: Mapping[str, Tensor] = {}  # They outlast a stay on the meta device.
    _stored_index_names: tuple[str, ...] = ()

    def register_indices(self, name: str, indices: Tensor, persistent: bool = False) -> None:
        """As `register_buffer`, for a tensor of whole numbers.

        Args:
            name: The attribute that holds it.
            indices: It follows the module to any device.
            persistent: Whether it is in the module's `state_dict`.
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
        own = {prefix + name: name for name in self._stored_index_names if prefix + name in state}
        for key, name in own.items():
            self._host_indices = {**self._host_indices, name: state[key].cpu().clone()}
            setattr(self, name, self._host_indices[name].to(getattr(self, name).device))
        rest = {key: value for key, value in state.items() if key not in own}
        super()._load_from_state_dict(rest, prefix, *others)
