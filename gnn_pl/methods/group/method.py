"""How runs, reports and exports treat a group network."""

from typing import TYPE_CHECKING, Any

from gnn_pl.core.structure import Structure
from gnn_pl.methods.base import Method
from gnn_pl.methods.group.network import GroupNetwork

if TYPE_CHECKING:
    from gnn_pl.data.module import DataModule


class GroupMethod(Method):
    """A group of single neurons trains with the general defaults."""

    networks = (GroupNetwork,)
    structure_kind = "group"

    def to_onnx(self, network: GroupNetwork, graph: Any, x: str) -> str:
        from gnn_pl.methods.group.onnx import add_group

        return add_group(network, graph, x)

    def draw_structure(self, structure: Structure, data: "DataModule") -> list[Any]:
        from gnn_pl.methods.group.figures import draw_group

        return draw_group(structure, data.train.inputs)
