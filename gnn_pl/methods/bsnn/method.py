"""How runs, reports and exports treat a BSNN."""

from typing import TYPE_CHECKING, Any

from gnn_pl.methods.base import Method
from gnn_pl.methods.bsnn.network import BSNN

if TYPE_CHECKING:
    from gnn_pl.data.module import DataModule


class BSNNMethod(Method):
    """A BSNN trains with the general defaults. On text, its units start as topics."""

    networks = (BSNN,)
    structure_kind = "tree"

    def prepare(self, network: BSNN, data: "DataModule") -> None:
        super().prepare(network, data)
        if network.leak is None and data.rules.leaks_in_narrow_layers:
            network.leak = 0.1
        is_text = data.train.inputs.kind == "words" and data.rules.starts_units_as_topics
        network.prepare_backbone(len(data.train), is_text)

    def to_onnx(self, network: BSNN, graph: Any, x: str) -> str:
        from gnn_pl.methods.bsnn.onnx import add_bsnn

        return add_bsnn(network, graph, x)
