"""How runs, reports and exports treat a network of bundles."""

from typing import TYPE_CHECKING, Any

from gnn_pl.methods.base import Method
from gnn_pl.methods.bundles.network import BundleNetwork
from gnn_pl.methods.defaults import TrainingDefaults

if TYPE_CHECKING:
    from gnn_pl.data.module import DataModule


class BundlesMethod(Method):
    """Bundles train with Muon, and on images have a mender in front of them."""

    networks = (BundleNetwork,)
    structure_kind = "bundles"
    optimizer = "muon"

    def defaults(self, network: Any, data: "DataModule", optimizer: str) -> TrainingDefaults:
        batch_size, batches = data.training_batch_size(), data.steps_per_epoch
        # With batch norm, the best rate depends on the gradients' noise and not on the inputs.
        lr = (0.016 if optimizer == "muon" else 0.008) * (batch_size / 512) ** 0.5
        epochs = max(30 if data.augmentation() else 15, min(1000 // batches, 100))
        # This decay forgets a weight in about a seventh of the training, however long that is.
        weight_decay = min(7 / (lr * batches * epochs), 1)
        mend = bool(data.train.inputs.image_shape) and data.rules.mends_by_default
        return TrainingDefaults(lr, weight_decay, epochs, batch_size, mend=mend)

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
