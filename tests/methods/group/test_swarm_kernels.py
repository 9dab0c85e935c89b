"""Each kernel against its formula in floating point."""

import numpy as np
import pytest
from scipy.special import expit

from gnn_pl.methods.group.kernels import swarm as kernels

UNIT = kernels.VELOCITY_UNIT


def draws(key, start=0, count=200_000):
    noise = np.empty(count, np.uint32)
    kernels.fill_random(noise, np.uint64(key), start)
    return noise


@pytest.mark.parametrize("settings", [(1, 2, 2, 8), (0.7, 10, 10, 10), (0, 0, 3, 1)])
def test_velocity_follows_equation_3(settings):
    inertia, own_pull, social_pull, limit = settings
    random = np.random.default_rng(0)
    v = random.integers(-limit * UNIT, limit * UNIT + 1, 5000).astype(np.int16)
    x, own, social = random.integers(2, size=(3, 5000), dtype=np.uint8)
    noise = random.integers(2**16, size=5000, dtype=np.uint16)
    first, second = (noise // 256 + 0.5) / 256, (noise % 256 + 0.5) / 256
    pulls = own_pull * first * (own - 1.0 * x) + social_pull * second * (social - 1.0 * x)
    expected = np.clip(inertia * v / UNIT + pulls, -limit, limit)
    kernels.accelerate(v, x, own, social, noise, kernels.fixed_point(*settings))
    np.testing.assert_allclose(v / UNIT, expected, atol=0.025)


@pytest.mark.parametrize("speed", [-10, -8.75, -4, -1, -0.01, 0, 0.3, 2, 6, 10])
def test_a_bit_is_set_with_the_sigmoids_probability(speed):
    every_draw, x = np.arange(2**16, dtype=np.uint16), np.empty(2**16, np.uint8)
    count = kernels.sample(np.full(2**16, speed * UNIT, np.int16), every_draw, x)
    assert count == x.sum()
    rare = count if speed < 0 else 2**16 - count
    assert rare == pytest.approx(2**16 * expit(-abs(speed)), rel=0.005, abs=1.5)


def test_draws_are_even_and_independent():
    # Keys are random in use. These two are the worst case: their low halves, the counters, agree.
    keys = np.random.default_rng(0).integers(2**32, size=2, dtype=np.uint64) << np.uint64(32)
    first, next_key = (draws(key).view(np.uint8) / 255 for key in keys)
    counts = np.bincount((first * 255).round().astype(int))
    assert ((counts - counts.mean()) ** 2 / counts.mean()).sum() < 330  # Chi-squared, p = 0.001.
    for other in (next_key, *(np.roll(first, lag) for lag in (1, 2, 4, 8))):
        assert abs(np.corrcoef(first, other)[0, 1]) < 0.005


def test_a_draw_depends_only_on_key_and_place():
    assert np.array_equal(draws(7, count=100)[40:], draws(7, start=40, count=60))
