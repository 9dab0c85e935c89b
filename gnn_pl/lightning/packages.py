"""Support for `pytorch_lightning` and `lightning.pytorch`, which have separate classes."""

from importlib import import_module
from importlib.util import find_spec
from typing import TYPE_CHECKING, Any

_PACKAGES = ["pytorch_lightning", *["lightning.pytorch"] * bool(find_spec("lightning"))]
_TRAINERS = tuple(import_module(name).Trainer for name in _PACKAGES)

if TYPE_CHECKING:
    from pytorch_lightning import Callback

    DualPackageCallback = Callback
else:

    class DualPackageCallback(*(import_module(name).Callback for name in _PACKAGES)):
        """A `Callback` of each Lightning package that is installed."""


def is_trainer(value: Any) -> bool:
    """Check whether a value is a `Trainer` of either package."""
    return issubclass(type(value), _TRAINERS)


def package_of(trainer: Any) -> Any:
    """Return the Lightning package that a `Trainer` comes from."""
    packages = map(import_module, _PACKAGES)
    return next(package for package in packages if isinstance(trainer, package.Trainer))
