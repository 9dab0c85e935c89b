"""`Method`: what runs, reports and exports need to know about one family of networks."""

from abc import ABC, abstractmethod
from collections.abc import Iterator, Mapping, Sequence
from typing import TYPE_CHECKING, Any, ClassVar

from torch import Tensor, nn

from gnn_pl.core.errors import InputError
from gnn_pl.core.registry import import_from_each_method
from gnn_pl.core.structure import Structure
from gnn_pl.methods.defaults import TrainingDefaults, adapt_to_data, general_defaults
from gnn_pl.nn.adapted import Link
from gnn_pl.nn.ensemble import members_of

if TYPE_CHECKING:  # These import Lightning, matplotlib and onnx, which predicting does without.
    from gnn_pl.core.figures import Picture
    from gnn_pl.data.module import DataModule
    from gnn_pl.nn.onnx_graph import Graph

_METHODS: list["Method"] = []


class Method:
    """Tells runs, reports and exports how to treat one family of networks.

    Subclass it, list your classes in `networks`, and override what differs. A subclass takes
    effect as soon as its module is imported. A network that no subclass lists gets the behaviour
    of this class.

    Attributes:
        networks: The network classes. A checkpoint stores a class's name, and those arguments of
            its constructor that it keeps as attributes of the same name.
        structure_kind: The `Structure.kind` that the networks are built on, if any.
        optimizer: The default optimiser, `adamw` or `muon`.

    >>> class Shallow(nn.Linear):
    ...     def __init__(self, inputs, task):
    ...         super().__init__(len(inputs), len(task.outputs))
    >>> class ShallowMethod(Method):
    ...     networks = (Shallow,)
    ...     def to_onnx(self, network, graph, x):
    ...         return graph.add("Gemm", x, network.weight, network.bias, transB=1)
    >>> from gnn_pl import Run, Toy, export_onnx, load_model
    >>> _ = Run(data=Toy(), folder="my_run", progress=False).fit(Shallow, max_epochs=1)
    >>> export_onnx(load_model("my_run"), "model.onnx")
    """

    networks: ClassVar[tuple[type[nn.Module], ...]] = ()
    structure_kind: ClassVar[str | None] = None
    optimizer: ClassVar[str] = "adamw"

    def __init_subclass__(cls) -> None:
        _METHODS.insert(0, cls())  # A class that a notebook defines again replaces the first.

    def network_arguments(
        self, arguments: dict[str, Any], settings: Mapping[str, Any], data: "DataModule"
    ) -> dict[str, Any]:
        """Check and complete the network's arguments, before the search takes its time.

        If the screen then drops inputs, this is called again with the result of the first call.

        Args:
            arguments: The keyword arguments for the network's constructor.
            settings: The run's config.
            data: The data set.
        """
        return arguments

    def optimizer_for(self, network: Any, data: "DataModule") -> str:
        """Name the optimiser of a run that sets none. By default it is `optimizer`.

        Args:
            network, data: As for `defaults`.
        """
        return self.optimizer

    def defaults(self, network: Any, data: "DataModule", optimizer: str) -> TrainingDefaults:
        """Give the training settings that apply where neither the user nor a recipe sets one.

        Args:
            network: The untrained network.
            data: The data set, with only the inputs that the network reads.
            optimizer: The name of the run's optimiser.
        """
        return general_defaults(network, data)

    def prepare(self, network: Any, data: "DataModule") -> None:
        """Initialise whatever the network takes from the training rows, just before training.

        Args:
            network, data: As for `defaults`.
        """
        adapt_to_data(network, data)

    def second_stage(self, network: Any) -> nn.Module | None:
        """Give another network to train after this one, such as its pruned form, or `None`.

        Args:
            network: The trained network.
        """
        return None

    def terms(self, networks: Sequence[Any]) -> "Terms | None":
        """Give the terms of which the prediction is an exact sum, or `None` if it has none.

        Args:
            networks: One network, or the members of an ensemble.
        """
        return None

    def to_onnx(self, network: Any, graph: "Graph", x: str) -> str:
        """Add the network's nodes to an ONNX graph, and return the name of its output.

        Args:
            network: The trained network.
            graph: `graph.add(operator, *inputs, **attributes)` adds a node and returns its
                output's name. A tensor given as an input becomes a constant.
            x: The name of the `(rows, inputs)` that the network reads.
        """
        name = type(network).__name__
        raise InputError(f"{name} is a network of your own. Use torch.onnx for it.")

    def draw_structure(self, structure: Structure, data: "DataModule") -> "list[Picture]":
        """Draw a structure for the report. By default, show each layer's mask.

        Args:
            structure: A structure of this method's `structure_kind`.
            data: The data set that it was found on.
        """
        from gnn_pl.methods.figures import draw_layer_masks

        return draw_layer_masks(structure)

    def draw_network(self, network: Any, data: "DataModule") -> "list[Picture]":
        """Draw what a network has learned, for the report.

        Args:
            network: The trained network, or the first member of an ensemble.
            data: The data set that it was trained on.
        """
        return []

    def describe(self, network: Any) -> dict[str, str]:
        """Give headings, each with its text, for the record at the end of the report.

        Args:
            network: As for `draw_network`.
        """
        return {}


class Terms(ABC):
    """A prediction as an exact sum of terms, each of which depends on a few columns.

    Attributes:
        link: The link function that is applied to the sum, if any.
        columns: `(inputs,)`, the number of the column that each input comes from.
        has_shapley_values: Whether `shapley_values` can be computed in reasonable time.
        positive: For two classes, the class that the network's monotone constraints refer to.
    """

    link: Link | None
    columns: Tensor
    has_shapley_values: bool
    positive: str | None

    @abstractmethod
    def values(self, x: Tensor, reference: Tensor) -> dict[tuple[int, ...], Tensor]:
        """Compute each term, `(rows, outputs)`, under the numbers of the columns that it reads.

        The terms add up to the sum for `x`, minus the sum for the `(inputs,)` of `reference`.
        """

    @abstractmethod
    def shapley_values(self, x: Tensor, reference: Tensor) -> Tensor:
        """Share the same total exactly among the columns. Returns `(columns, rows, outputs)`."""


def all_methods() -> Iterator[Method]:
    """Yield the known methods, and import each built-in one only when it is reached."""
    yield from list(_METHODS)
    for _ in import_from_each_method("method"):
        yield from list(_METHODS)


def method_of(network: Any) -> Method:
    """Find the method of a network, of an ensemble, or of a network's class."""
    kind = network if isinstance(network, type) else type(members_of(network)[0])
    found = (m for base in kind.__mro__ for m in all_methods() if base in m.networks)
    return next(found, Method())


def method_of_structure(kind: str) -> Method:
    """Find the method whose networks are built on structures of this kind."""
    return next((method for method in all_methods() if method.structure_kind == kind), Method())


def terms_of(network: nn.Module) -> Terms | None:
    """Give the terms of a network or an ensemble, or `None` if it is no exact sum."""
    return method_of(network).terms(members_of(network))
