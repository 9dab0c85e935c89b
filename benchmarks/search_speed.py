"""The swarm's speed on MNIST, against pyswarms."""

import itertools
from contextlib import chdir
from tempfile import TemporaryDirectory

import numpy as np

from benchmarks.timing import Work, compare, race, seconds
from gnn_pl import BPSO, MSBPSO, Rows, find_structure
from gnn_pl.data.datasets.mnist import Mnist
from gnn_pl.methods.group.search.relevance import measure_relevance

BITS = 243_744  # A fully wired group of 256 neurons, with 784 inputs and 10 outputs.
GENERATIONS = 10_000


def generation(rows: Rows) -> Work:
    """Return a function that runs one generation of BPSO on the rows."""
    swarm, steps = BPSO(neurons=256, bins=256, generations=GENERATIONS), itertools.count()
    swarm.start(rows, seed=0)
    assert swarm.allowed().sum() == BITS
    return lambda: swarm.step(next(steps))


def against_pyswarms(rows: Rows) -> None:
    """Time a generation against pyswarms', which gets a free objective while ours computes J."""
    from pyswarms.discrete import BinaryPSO  # Importing it writes report.log.

    peer = BinaryPSO(20, BITS, {"c1": 2, "c2": 2, "w": 1, "k": 19, "p": 1})
    ours = generation(rows)
    times = race(
        lambda: peer.optimize(lambda bits: np.zeros(len(bits)), iters=3, verbose=False),
        lambda: [ours() for _ in range(100)],
        rounds=5,
    )
    compare("A generation: pyswarms' BinaryPSO over ours", times[0] / 3, times[1] / 100)


def main() -> None:
    data = Mnist()
    data.setup()
    rows, tenth = data.train, data.train.take(slice(len(data.train) // 10))
    with TemporaryDirectory() as folder, chdir(folder):
        against_pyswarms(rows)
    times = race(generation(rows), generation(tenth), calls=20)
    compare("A generation: all rows over a tenth", *times)
    times = race(lambda: measure_relevance(rows, 256), lambda: measure_relevance(tenth, 256))
    compare("Relevance: all rows over a tenth", *times)
    multi_stage, single_stage = (
        seconds(lambda swarm=swarm: find_structure(swarm, rows, progress=False))
        for swarm in (MSBPSO(generations=GENERATIONS), BPSO(generations=GENERATIONS))
    )
    compare(f"{GENERATIONS:,} generations: MS-BPSO over BPSO", multi_stage, single_stage)


if __name__ == "__main__":
    main()
