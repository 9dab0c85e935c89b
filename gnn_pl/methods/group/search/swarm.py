"""The paper's binary particle swarms: BPSO, and MS-BPSO, which starts coarse and splits."""

from dataclasses import dataclass
from typing import Any

import numpy as np
import torch

from gnn_pl.core.errors import require_count, require_number
from gnn_pl.data.rows import Rows
from gnn_pl.kernels.compiling import share_threads
from gnn_pl.kernels.simd import LANES, scratch
from gnn_pl.methods.group.kernels import swarm as kernels
from gnn_pl.methods.group.search.base import GroupSearch
from gnn_pl.methods.group.search.budget import require_budget

_STATE = ("velocity", "position", "best", "best_scores")


@dataclass(kw_only=True, eq=False)
class BPSO(GroupSearch):
    """Binary particle swarm: each particle is a mask, pulled to its own and the swarm's best.

    Args:
        generations: The number of generations. By default the paper's 10,000, but at most the
            number of rows, fewer for masks of over 500,000 entries, and at least 200.
        inertia: The share of its velocity that a bit keeps. Below 1, bits drift towards random.
        own_pull: The pull towards a particle's own best mask, the paper's c1.
        social_pull: The pull towards the swarm's best mask, the paper's c2.
        max_velocity: A settled bit still flips with probability sigmoid(-max_velocity).
        particles: The number of particles.
        connections: The most connections in a mask. A particle that draws more loses some of them
            at random. By default there is no limit, as in the paper.
        neurons, density_penalty, bins, objective: As for `GroupSearch`.

    >>> from gnn_pl import Toy, find_structure
    >>> found = find_structure(BPSO(generations=20), Toy().read()[0], progress=False)
    >>> found.findings["history"].shape
    (20,)
    """

    generations: int | None = None
    particles: int = 20
    inertia: float = 1.0
    own_pull: float = 8.0
    social_pull: float = 8.0
    max_velocity: float = 8.75
    connections: int | None = None

    def __post_init__(self) -> None:
        super().__post_init__()
        if self.generations is not None:
            require_count("generations", self.generations)
        require_count("particles", self.particles)
        if self.connections is not None:
            require_count("connections", self.connections)
        require_number("inertia", self.inertia, most=1)
        for name in ("own_pull", "social_pull", "max_velocity"):
            require_number(name, getattr(self, name), most=10)

    def bytes_per_bit(self) -> int:
        # A split or a checkpoint holds the old swarm beside the new one.
        return super().bytes_per_bit() + 8 * self.particles

    def cells_by_stage(self) -> list[int]:
        """Return the number of cells, or blocks of neurons that are wired alike, in each stage."""
        return [self.size]

    def start(self, rows: Rows, seed: int) -> None:
        super().start(rows, seed)
        if self.connections is not None:
            require_budget(self.connections, self.allowed())
        # A long search on few rows fits their noise, and leaves too few connections to train.
        default = max(min(10_000, len(rows), 5 * 10**9 // self.allowed().size), 200)
        self.steps = self.choose_setting("generations", default)
        cells = self.cells_by_stage()
        self.stage_starts = tuple(self.steps * i // len(cells) for i in range(1, len(cells)))
        # With no velocity and no pull, the first generation draws every bit at random.
        shape = self.particles, *self.allowed(cells[0]).shape
        self.velocity = np.zeros(shape, np.int16)
        self.position, self.best = np.zeros(shape, np.uint8), np.zeros(shape, np.uint8)
        self.best_scores = np.full(self.particles, -np.inf)

        padding = -self.in_features % LANES
        self._means = np.pad(self.relevance.means, [(0, 0), (0, 0), (0, padding)])
        space = kernels.space_rows(self.in_features, self.size, self.out_features)
        self._space = scratch(self.particles, space, LANES)
        motion = self.inertia, self.own_pull, self.social_pull, self.max_velocity
        self._motion = kernels.fixed_point(*motion)
        self._streams = np.random.SeedSequence(seed).generate_state(self.steps, np.uint64)

    def step(self, index: int) -> float:
        share_threads()
        # No particle beats an infinite score, so the kernel then only moves them.
        to_beat = np.full(self.particles, np.inf) if self.objective else self.best_scores
        swarm = self.velocity, self.position, self.best, to_beat, self.mask()
        movement = self._budget(), self._streams[index], self._motion
        objective = self._means, self.relevance.shares, self.penalty
        kernels.generation(*swarm, *movement, *objective, self._space)
        for particle, mask in enumerate(self.position if self.objective else ()):
            if (score := self.score(mask)) > self.best_scores[particle]:
                self.best[particle], self.best_scores[particle] = mask, score
        return float(self.best_scores.max())

    def _budget(self) -> int:
        """Return the limit on connections. A coarse stage gets the same share of those allowed."""
        units, width = self.position.shape[1:]
        if self.connections is None:
            return int(units * width)
        now, final = (self._allowed_count(n) for n in (units - self.out_features, self.size))
        return max(self.connections * now // final, int(units))

    def _allowed_count(self, neurons: int) -> int:
        from_neurons = neurons * (neurons - 1) // 2 + neurons * self.out_features
        return (neurons + self.out_features) * self.in_features + from_neurons

    def mask(self) -> np.ndarray:
        return self.best[self.best_scores.argmax()].copy()

    def state_dict(self) -> dict[str, Any]:
        return {name: torch.from_numpy(getattr(self, name)) for name in _STATE}

    def load_state_dict(self, state: dict[str, Any]) -> None:
        for name in _STATE:
            setattr(self, name, state[name].numpy().copy())


@dataclass(kw_only=True, eq=False)
class MSBPSO(BPSO):
    """Multi-stage BPSO, on cells of neurons that split in two until each cell is one neuron.

    Args:
        stages: The number of stages, which share the generations equally. Few neurons allow fewer.
        generations, particles, inertia, own_pull, social_pull, max_velocity: As for `BPSO`.
        connections: As for `BPSO`.
        neurons, density_penalty, bins, objective: As for `GroupSearch`.

    >>> from gnn_pl import Toy, find_structure
    >>> search = MSBPSO(neurons=8, generations=20)
    >>> found = find_structure(search, Toy().read()[0], progress=False)
    >>> found.mask.shape
    (10, 11)
    """

    stages: int = 5

    def __post_init__(self) -> None:
        super().__post_init__()
        require_count("stages", self.stages)

    def cells_by_stage(self) -> list[int]:
        stages = min(self.stages, self.steps, self.size.bit_length())
        return [-(-self.size // 2**halvings) for halvings in reversed(range(stages))]

    def split(self) -> None:
        """Split each cell into two halves, which inherit its connections but are not joined."""
        before = self.position.shape[1] - self.out_features
        cells = min(count for count in self.cells_by_stage() if count > before)
        parents = np.arange(cells) // 2
        rows = np.r_[parents, before : before + self.out_features]
        columns = np.r_[: self.in_features, self.in_features + parents]
        for name in ("velocity", "position", "best"):
            setattr(self, name, getattr(self, name).take(columns, axis=2).take(rows, axis=1))
        for key, mask in enumerate(self.best):
            kernels.thin(mask, mask.sum(1, dtype=np.int32), self._budget(), key)
        self.best_scores = np.array([self.score(mask) for mask in self.best])
