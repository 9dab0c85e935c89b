"""The closed lists from which a file may name a class, so that loading it runs no code."""

from typing import Generic, TypeVar

from gnn_pl.core.errors import InputError, suggestion

Part = TypeVar("Part")


class Registry(dict[str, type[Part]], Generic[Part]):
    """Classes by name. A subclass joins when it is defined, so only its user can add it.

    Args:
        called: What a message calls one of them, such as `task`.
    """

    def __init__(self, called: str) -> None:
        super().__init__()
        self.called = called

    @staticmethod
    def name_of(kind: type) -> str:
        """The class's own `kind`, or its name. An inherited one would load as the parent class."""
        return str(vars(kind).get("kind", kind.__name__))

    def add(self, kind: type[Part]) -> None:
        name = self.name_of(kind)
        # A notebook may define its own class again, but ours must keep their meaning.
        if name in self and self[name].__module__.startswith("gnn_pl."):
            raise InputError(f'gnn_pl has a {self.called} named "{name}". Give yours another name.')
        self[name] = kind

    def require(self, name: object) -> None:
        """Refuse a setting that names none of them."""
        self[str(name)]

    def __missing__(self, name: str) -> type[Part]:
        raise InputError(
            f'{self.called} "{name}" is unknown. {suggestion(str(name), self)} If it is your own, '
            "import its module first, or give a command imports=MODULE."
        )
