"""Index tensors that move with their module, but that weight averaging leaves alone."""

from collections.abc import Mapping

import torch
from torch import Tensor

from gnn_pl.core.torch_private import Conversion, HookedModule, State


class WithIndices(HookedModule):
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

    def _before_conversion(self, convert: Conversion) -> Conversion:
        for name, indices in self._host_indices.items():
            setattr(self, name, indices.to(convert(getattr(self, name)[:0]).device))
        return convert

    def _after_saving(self, state: State, prefix: str) -> None:
        state.update({prefix + name: getattr(self, name) for name in self._stored_index_names})

    def _before_loading(self, state: State, prefix: str) -> State:
        names = {prefix + name: name for name in self._stored_index_names if prefix + name in state}
        for key, name in names.items():
            self._host_indices = {**self._host_indices, name: state[key].cpu().clone()}
            setattr(self, name, self._host_indices[name].to(getattr(self, name).device))
        rest = {key: value for key, value in state.items() if key not in names}
        return super()._before_loading(rest, prefix)
