"""`search="units"`: removing whole neurons, channels or heads, to leave narrower dense layers."""

from collections import defaultdict
from collections.abc import Sequence
from typing import Any

import torch

from gnn_pl.wiring.forms import dense_widths, set_states
from gnn_pl.wiring.layer_types import matrix_of, state_of, widths
from gnn_pl.wiring.least_squares import Moments, Ranking, memory_chunks, rank_units
from gnn_pl.wiring.recording import MIN_ROWS, ActivationRecorder, require_rows
from gnn_pl.wiring.refitting import RowWeights, refitted_bias, residual_moments
from gnn_pl.wiring.unit_groups import UnitGroup

_IMPORTANCE_FLOOR = 0.1  # Relative to the mean, for output directions that no gradient reached.


def narrow(
    recorder: ActivationRecorder, groups: Sequence[UnitGroup], density: float, evenly: bool
) -> list[str]:
    """Narrow these groups in place, and return the names of the layers that changed.

    `density` is the share of the unpruned groups' multiplications to keep: `evenly` in each group,
    or else as one budget that is spent to minimise the error.
    """
    model = recorder.model
    consumers: dict[str, Any] = {g.consumer: model.get_submodule(g.consumer) for g in groups}
    factors = [dense_widths(layer)[1] / widths(layer)[1] for layer in consumers.values()]
    shares = [density * group.count * factor for group, factor in zip(groups, factors, strict=True)]
    if all(round(share) >= group.count for group, share in zip(groups, shares, strict=True)):
        return []
    rankings, weights = _rank_groups(recorder, groups, density)
    even_counts = [max(round(share), 1) for share in shares]
    counts = even_counts if evenly else _allocate_budget(groups, rankings, shares)
    kept = {
        group.consumer: (group, ranking.order[-count:].sort().values)
        for group, ranking, count in zip(groups, rankings, counts, strict=True)
    }

    def cut(consumer: str) -> None:
        group, units = kept[consumer]
        set_states(model, group.states(model, units))

    for name, moments in residual_moments(recorder, consumers, weights, cut):
        layer, change = consumers[name], moments.correction()
        refitted = matrix_of(layer) + change, refitted_bias(layer, moments, change)
        set_states(model, {name: state_of(layer, *refitted)})
    return list(dict.fromkeys(name for group in groups for name in group.layers + group.between))


def _rank_groups(
    recorder: ActivationRecorder, groups: Sequence[UnitGroup], density: float
) -> tuple[list[Ranking], dict[str, RowWeights]]:
    """Order each group's units by the error in the model's outputs that losing them would cause."""
    by_consumer, rankings = {group.consumer: group for group in groups}, []
    weights = {name: RowWeights() for name in by_consumer}
    consumers = {name: recorder.model.get_submodule(name) for name in by_consumer}
    for chunk in memory_chunks(recorder.model, consumers):
        inputs = {name: Moments(layer.bias is not None) for name, layer in chunk.items()}
        gradients: dict[str, Any] = defaultdict(int)
        for batch in recorder.each_batch(chunk, "outputs"):
            for name, rows in batch.items():
                inputs[name].add(rows.inputs, weights[name].add(rows))
                gradients[name] += (rows.gradients.T @ rows.gradients).nan_to_num(0, 0, 0)
        for name, layer in chunk.items():
            moments, count = inputs.pop(name), by_consumer[name].count
            require_rows(name, moments.rows, max(round(density * count), MIN_ROWS))
            importance = gradients.pop(name).cpu().double()
            importance.diagonal().add_(_IMPORTANCE_FLOOR * importance.diagonal().mean() + 1e-20)
            scaled = torch.linalg.cholesky(importance).T @ matrix_of(layer).cpu().double()
            rankings.append(rank_units(moments.covariance(), scaled, scaled.shape[1] // count))
    return rankings, weights


def _allocate_budget(
    groups: Sequence[UnitGroup], rankings: Sequence[Ranking], shares: list[float]
) -> list[int]:
    """Count the units that each group keeps: at least one, then by error prevented per cost."""
    costs = torch.tensor([group.cost for group in groups], dtype=torch.float64)
    budget = costs @ (torch.tensor(shares, dtype=torch.float64) - 1) + costs.min() / 2
    # A unit can stay only if those that would be removed after it stay too.
    gains = [ranking.errors.cummax(0).values[:-1] for ranking in rankings]
    group_ids = torch.cat([torch.full((len(gain),), number) for number, gain in enumerate(gains)])
    gains_per_cost = torch.cat(gains) / costs[group_ids]
    group_ids = group_ids[gains_per_cost.argsort(descending=True, stable=True)]
    kept = group_ids[costs[group_ids].cumsum(0) <= budget]
    return (1 + kept.bincount(minlength=len(groups))).tolist()
