"""A trained network's score as the noise on its test rows grows."""

from collections.abc import Iterable
from functools import partial

import numpy as np
import torch
from torch import Tensor, nn

from gnn_pl.core.sparse_batch import with_values
from gnn_pl.core.tasks.scoring import weighted_scores
from gnn_pl.data.batches import Batches
from gnn_pl.data.corruptions import CORRUPTION_SEED
from gnn_pl.data.images import ImageData, corrupt
from gnn_pl.data.module import EVALUATION_BATCH, DataModule

ROWS = 2000
_STEPS = 5
_MAX_IMAGE_NOISE = {"bg_rand": 1.0, "salt_pepper": 0.5, "gaussian": 0.5}


@torch.no_grad()
def _outputs_and_targets(
    network: nn.Module, batches: Iterable[tuple[Tensor, Tensor]]
) -> tuple[Tensor, Tensor]:
    outputs, y = zip(*((network(x), y) for x, y in batches), strict=True)
    return torch.cat(outputs), torch.cat(y)


def noise_curves(network: nn.Module, data: DataModule) -> dict[str, dict[float, float]]:
    """Compute the task's score for each kind of noise, at each of its levels."""
    rows = data.test.take(np.random.default_rng(0).permutation(len(data.test))[:ROWS])
    batches = partial(
        Batches, rows, data.preprocessor.scaling, EVALUATION_BATCH, seed=CORRUPTION_SEED
    )

    def measure(name: str, level: float) -> float:
        if isinstance(data, ImageData):
            noisy: Iterable[tuple[Tensor, Tensor]]
            noisy = batches(partial(corrupt, name=name, level=level))
        else:
            generator = torch.Generator().manual_seed(CORRUPTION_SEED)
            noisy = ((_add_noise(x, level, generator), y) for x, y in batches())
        scores = weighted_scores(
            rows.task, *_outputs_and_targets(network, noisy), rows.weights, False
        )
        return scores.get(rows.task.score_name, np.nan)

    other = (
        {"share of entries dropped": 0.8} if data.is_sparse else {"gaussian, in deviations": 1.0}
    )
    return {
        name: {level: measure(name, level) for level in np.linspace(0, top, _STEPS + 1).tolist()}
        for name, top in (_MAX_IMAGE_NOISE if isinstance(data, ImageData) else other).items()
    }


def _add_noise(x: Tensor, level: float, generator: torch.Generator) -> Tensor:
    if x.is_sparse:
        kept = torch.rand(len(x.values()), generator=generator) >= level
        return with_values(x, x.values() * kept)
    return x + level * torch.randn(x.shape, generator=generator)
