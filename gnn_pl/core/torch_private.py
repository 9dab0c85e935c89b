"""Every use of torch's private names. `tests/test_private_names.py` fails if torch changes one."""

from collections.abc import Callable
from typing import Any, Self

from torch import Tensor, nn

Conversion = Callable[[Tensor], Tensor]
State = dict[str, Any]


def tensor_version(tensor: Tensor) -> int:
    """Count the in-place changes of a tensor. Inference tensors keep no count, and give 0."""
    return 0 if tensor.is_inference() else tensor._version


def uncompiled_name(name: str) -> str:
    """Remove the level that `torch.compile` adds to the name of a submodule."""
    return name.replace("_orig_mod.", "")


class HookedModule(nn.Module):
    """A module with methods to override around `to`, `state_dict` and `load_state_dict`.

    torch's own hooks belong to an instance, and none runs when a module changes device.
    """

    def _before_conversion(self, convert: Conversion) -> Conversion:
        """Return the function that `to`, `cuda` or `half` should apply to each tensor."""
        return convert

    def _after_conversion(self) -> None:
        pass

    def _after_saving(self, state: State, prefix: str) -> None:
        pass

    def _before_loading(self, state: State, prefix: str) -> State:
        """Return the state from which torch should load this module's own tensors."""
        return state

    def _after_loading(self, state: State, prefix: str) -> None:
        pass

    def _apply(self, fn: Conversion, recurse: bool = True) -> Self:
        super()._apply(self._before_conversion(fn), recurse)
        self._after_conversion()
        return self

    def _save_to_state_dict(self, state: State, prefix: str, *others: Any) -> None:
        super()._save_to_state_dict(state, prefix, *others)
        self._after_saving(state, prefix)

    def _load_from_state_dict(self, state: State, prefix: str, *others: Any) -> None:
        super()._load_from_state_dict(self._before_loading(state, prefix), prefix, *others)
        self._after_loading(state, prefix)
