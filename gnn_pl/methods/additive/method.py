"""How runs, reports and exports treat an additive network."""

from collections.abc import Mapping, Sequence
from dataclasses import replace
from typing import TYPE_CHECKING, Any

from gnn_pl.methods.additive.constraints import describe_constraints, resolve_constraints
from gnn_pl.methods.additive.network import AdditiveNetwork
from gnn_pl.methods.additive.terms import AdditiveTerms
from gnn_pl.methods.base import Method, Terms
from gnn_pl.methods.defaults import (
    TrainingDefaults,
    equal_batch_size,
    fit_curves_and_link,
    is_table,
)

if TYPE_CHECKING:
    from gnn_pl.data.module import DataModule

_SMALL_TABLE = 50_000  # Training rows.


class AdditiveMethod(Method):
    """An additive network has exact terms, and can obey monotone constraints."""

    networks = (AdditiveNetwork,)
    structure_kind = "terms"

    def network_arguments(
        self, arguments: dict[str, Any], settings: Mapping[str, Any], data: "DataModule"
    ) -> dict[str, Any]:
        return arguments | resolve_constraints(arguments, bool(settings["mend"]), data)

    def optimizer_for(self, network: Any, data: "DataModule") -> str:
        # Under monotone constraints, the brief training with Muon ends with a higher loss.
        is_brief = is_table(data) and data.rules.trains_tables_briefly and not network.monotone
        return "muon" if is_brief else "adamw"

    def defaults(self, network: Any, data: "DataModule", optimizer: str) -> TrainingDefaults:
        general = super().defaults(network, data, optimizer)
        if not is_table(data):
            return general
        # On a small table, much of the error depends on which rows are set aside for validation.
        ensemble = 3 if data.training_rows < _SMALL_TABLE else 1
        with_adamw = replace(general, lr=0.015, weight_decay=0.1, ensemble=ensemble)
        if optimizer == "adamw" or not data.rules.trains_tables_briefly:
            return with_adamw
        # Muon gains more from each step, and from a larger batch.
        batch_size = data.batch_size or equal_batch_size(data, 256)
        epochs = max(general.max_epochs // 2, 2)
        scale = min(batch_size / 256, 1) ** 0.5
        return replace(
            with_adamw,
            lr=0.03 * scale,
            weight_decay=0.14 * scale,
            max_epochs=epochs,
            batch_size=batch_size,
            patience=max(epochs // 3, 3),
        )

    def prepare(self, network: AdditiveNetwork, data: "DataModule") -> None:
        fit_curves_and_link(network, data)

    def terms(self, networks: Sequence[Any]) -> Terms | None:
        # A subclass may compute anything, so its terms need not add up.
        return AdditiveTerms(networks) if type(networks[0]) is AdditiveNetwork else None

    def to_onnx(self, network: AdditiveNetwork, graph: Any, x: str) -> str:
        from gnn_pl.methods.additive.onnx import add_additive

        return add_additive(network, graph, x)

    def draw_structure(self, structure: Any, data: "DataModule") -> list[Any]:
        from gnn_pl.methods.additive.figures import draw_shared_fields

        return draw_shared_fields(structure, data.train.inputs)

    def describe(self, network: AdditiveNetwork) -> dict[str, str]:
        if not network.monotone:
            return {}
        return {"Constraints": describe_constraints(network.monotone, network.positive)}
