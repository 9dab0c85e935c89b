"""Lightning comes as two packages, which have separate `Callback` classes."""

from importlib import import_module
from importlib.util import find_spec
from typing import TYPE_CHECKING, Any

_PACKAGES = ["pytorch_lightning", *["lightning.pytorch"] * bool(find_spec("lightning"))]
_TRAINERS = tuple(import_module(name).Trainer for name in _PACKAGES)

if TYPE_CHECKING:
    from pytorch_lightning import Callback as EitherCallback
else:

    class EitherCallback(*(import_module(name).Callback for name in _PACKAGES)):
        """A callback of every package that is installed."""


def is_trainer(value: Any) -> bool:
    return issubclass(type(value), _TRAINERS)


def package_of(trainer: Any) -> Any:
    packages = map(import_module, _PACKAGES)
    return next(package for package in packages if isinstance(trainer, package.Trainer))


__all__ = ["EitherCallback", "is_trainer", "package_of"]
