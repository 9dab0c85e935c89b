"""The connecting density and the objective J (the paper's equations 5 and 8 to 11), in torch."""

import torch
from torch import Tensor

from gnn_pl.methods.group.search.relevance import Relevance


def connecting_density(mask: Tensor, in_features: int) -> Tensor:
    """Compute how much of each input reaches each output, if every unit averages its sources.

    Args:
        mask: `(neurons + outputs, in_features + neurons)`, 1 where a connection exists.

    Returns:
        `(outputs, in_features)`.

    >>> connecting_density(torch.tensor([[1.0, 1, 0], [1, 0, 1]]), in_features=2)
    tensor([[0.7500, 0.2500]])
    """
    neurons = mask.shape[1] - in_features
    from_inputs, from_neurons = mask.split([in_features, neurons], dim=1)
    weight = 1 / mask.sum(1, keepdim=True).clamp(min=1)
    shares = from_neurons * weight
    # Each neuron's share of each output, over all paths: reach = direct + reach @ among_neurons.
    reach = torch.linalg.solve_triangular(
        -shares[:neurons], shares[neurons:], upper=False, left=False, unitriangular=True
    )
    direct = torch.eye(len(reach), dtype=mask.dtype)
    return (torch.cat([reach, direct], dim=1) * weight.T) @ from_inputs


def objective(density: Tensor, relevance: Relevance, density_penalty: float) -> Tensor:
    """Compute J = mean(exp(cos(density, relevance) - 1)) - density_penalty * sum(density ** 2)."""
    means = torch.from_numpy(relevance.means).to(density.dtype).flatten(1)
    cosines = means @ density.flatten() / density.norm().clamp(min=1e-12)
    fit = torch.from_numpy(relevance.shares).to(density.dtype) @ torch.exp(cosines - 1)
    return fit - density_penalty * density.square().sum()
