"""How runs, reports and exports treat a network of bundles."""

from dataclasses import replace
from typing import TYPE_CHECKING, Any

from gnn_pl.methods.base import Method
from gnn_pl.methods.bundles.network import BundleNetwork
from gnn_pl.methods.defaults import TrainingDefaults, batch_norm_defaults

if TYPE_CHECKING:
    from gnn_pl.data.module import DataModule


class BundlesMethod(Method):
    """Bundles train with Muon, and on images have a mender in front of them."""

    networks = (BundleNetwork,)
    structure_kind = "bundles"
    optimizer = "muon"

    def defaults(self, network: Any, data: "DataModule", optimizer: str) -> TrainingDefaults:
        mend = bool(data.train.inputs.image_shape) and data.rules.mends_by_default
        return replace(batch_norm_defaults(data, optimizer), mend=mend)

    def prepare(self, network: Any, data: "DataModule") -> None:
        """Do nothing: bundles have no curves and no link function."""

    def to_onnx(self, network: BundleNetwork, graph: Any, x: str) -> str:
        from gnn_pl.methods.bundles.onnx import add_bundles

        return add_bundles(network, graph, x)

    def draw_structure(self, structure: Any, data: "DataModule") -> list[Any]:
        from gnn_pl.methods.bundles.figures import draw_fields

        shape = data.train.inputs.image_shape
        if not shape:
            return super().draw_structure(structure, data)
        return [draw_fields(structure.layers(), shape)]

    def draw_network(self, network: BundleNetwork, data: "DataModule") -> list[Any]:
        from gnn_pl.methods.bundles.figures import draw_filters

        shape = data.train.inputs.image_shape
        return [draw_filters(network.layers[0], shape)] if shape else []
