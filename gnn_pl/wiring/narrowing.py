"""`search="units"`: keeping whole neurons, channels or heads, in ordinary narrower layers."""

from collections import defaultdict
from collections.abc import Sequence
from typing import Any

import torch

from gnn_pl.wiring import layer_types
from gnn_pl.wiring.forms import dense_widths, set_states
from gnn_pl.wiring.least_squares import Moments, Ranking, in_chunks, rank_units
from gnn_pl.wiring.recording import LEAST_ROWS, Watcher, require_rows
from gnn_pl.wiring.refitting import RowWeights, has_bias, refitted_bias, residual_moments
from gnn_pl.wiring.unit_groups import Group

_EVEN_SHARE = 0.1  # Of the outputs' importance, for directions that the gradients happen to miss.


def narrow(watcher: Watcher, groups: Sequence[Group], density: float, evenly: bool) -> list[str]:
    """Narrow these groups in place, and return the names of the layers that changed.

    Args:
        density: The share of the groups' multiplications to keep, of those that they first had.
        evenly: Give each group that share, where one budget would go where the error is least.
    """
    model = watcher.model
    readers: dict[str, Any] = {group.reader: model.get_submodule(group.reader) for group in groups}
    growth = [dense_widths(layer)[1] / layer_types.widths(layer)[1] for layer in readers.values()]
    shares = [density * group.count * more for group, more in zip(groups, growth, strict=True)]
    if all(round(share) >= group.count for group, share in zip(groups, shares, strict=True)):
        return []
    rankings, weights = _rank(watcher, groups, density)
    counts = (
        [max(round(share), 1) for share in shares] if evenly else _spend(groups, rankings, shares)
    )
    kept = {
        group.reader: (group, ranking.order[-count:].sort().values)
        for group, ranking, count in zip(groups, rankings, counts, strict=True)
    }

    def cut(reader: str) -> None:
        group, units = kept[reader]
        set_states(model, group.states(model, units))

    for name, moments in residual_moments(watcher, readers, weights, cut):
        layer, change = readers[name], moments.correction()
        refitted = layer_types.matrix_of(layer) + change, refitted_bias(layer, moments, change)
        set_states(model, {name: layer_types.state_of(layer, *refitted)})
    return list(dict.fromkeys(name for group in groups for name in group.layers + group.between))


def _rank(
    watcher: Watcher, groups: Sequence[Group], density: float
) -> tuple[list[Ranking], dict[str, RowWeights]]:
    """Order each group's units by the error in the model's outputs that losing them would cause."""
    by_reader, rankings = {group.reader: group for group in groups}, []
    weights = {name: RowWeights() for name in by_reader}
    readers = {name: watcher.model.get_submodule(name) for name in by_reader}
    for chunk in in_chunks(watcher.model, readers):
        inputs = {name: Moments(has_bias(layer)) for name, layer in chunk.items()}
        gradients: dict[str, Any] = defaultdict(int)
        for found in watcher.each_batch(chunk, "outputs"):
            for name, rows in found.items():
                inputs[name].add(rows.inputs, weights[name].add(rows))
                gradients[name] += (rows.gradients.T @ rows.gradients).nan_to_num(0, 0, 0)
        for name, layer in chunk.items():
            moments, count = inputs.pop(name), by_reader[name].count
            require_rows(name, moments.rows, max(round(density * count), LEAST_ROWS))
            importance = gradients.pop(name).cpu().double()
            importance.diagonal().add_(_EVEN_SHARE * importance.diagonal().mean() + 1e-20)
            scaled = (
                torch.linalg.cholesky(importance).T @ layer_types.matrix_of(layer).cpu().double()
            )
            rankings.append(rank_units(moments.covariance(), scaled, scaled.shape[1] // count))
    return rankings, weights


def _spend(groups: Sequence[Group], rankings: Sequence[Ranking], shares: list[float]) -> list[int]:
    """Keep the units that prevent the most error for their cost, and one at least of each group."""
    costs = torch.tensor([group.cost for group in groups], dtype=torch.float64)
    budget = costs @ (torch.tensor(shares, dtype=torch.float64) - 1) + costs.min() / 2
    # A unit can stay only if those that would be removed after it stay too.
    gains = [ranking.errors.cummax(0).values[:-1] for ranking in rankings]
    owners = torch.cat([torch.full((len(own),), number) for number, own in enumerate(gains)])
    owners = owners[(torch.cat(gains) / costs[owners]).argsort(descending=True, stable=True)]
    bought = owners[costs[owners].cumsum(0) <= budget]
    return (1 + bought.bincount(minlength=len(groups))).tolist()
