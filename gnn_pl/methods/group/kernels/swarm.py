"""One generation of binary particle swarm optimisation: move, sample and score each particle.

Random numbers are hashes of (key, bit), with a fresh key for each particle and generation. So no
generator is shared, the thread count does not matter, and a resumed search repeats exactly.

Movement is in 16-bit fixed point, which fits twice as many bits in a register as floats would.
numba widens every integer operation to 64 bits; the casts keep the vectors narrow.
"""

import numpy as np
from numba import float32, int16, int32, prange, uint8, uint16, uint32, uint64

from gnn_pl.kernels.compiling import kernel, parallel_kernel
from gnn_pl.kernels.simd import LANES, add_scaled, load, load_bytes, multiply_high, store, zeros

VELOCITY_UNIT = 1024
Array = np.ndarray


def fixed_point(inertia: float, own_pull: float, social_pull: float, limit: float) -> Array:
    """Convert the settings to the kernels' `motion`. The pulls and the limit must be at most 10."""
    speeds = np.array([own_pull, social_pull, limit]) * VELOCITY_UNIT
    return np.r_[(1 - inertia) * 65535, speeds].round().astype(np.uint16)


def space_rows(inputs: int, neurons: int, outputs: int) -> int:
    """Count the rows of scratch memory that `generation` needs for each particle."""
    return LANES + (outputs + 1) * -(-max(inputs, neurons) // LANES)


@parallel_kernel
def generation(
    velocity: Array,
    position: Array,
    best: Array,
    best_scores: Array,
    leader: Array,
    budget: int,
    stream: int,
    motion: Array,
    means: Array,
    shares: Array,
    penalty: float,
    space: Array,
) -> None:
    """Advance every particle in place.

    Args:
        velocity, position, best: `(particles, units, inputs + neurons)`.
        leader: The swarm's best mask.
        budget: The most connections that a particle keeps.
        stream: 64 bits that differ for each seed and generation.
        motion: The result of `fixed_point`.
        means, shares: The inputs' relevance to each output, padded to a multiple of `LANES`.
        penalty: The factor on the squared connecting density in the objective.
        space: `(particles, space_rows(...), LANES)` of scratch memory.
    """
    particles, units, width = position.shape
    inputs = width - units + means.shape[1]
    for p in prange(particles):
        counts, noise = np.empty(units, np.int32), np.empty(width, np.uint32)
        halves, key = noise.view(np.uint16), _mix(uint64(stream) + _mix(uint64(p)))
        for unit in range(units):
            allowed, v, x = min(inputs + unit, width), velocity[p, unit], position[p, unit]
            fill_random(noise[:allowed], key, unit * width)
            accelerate(v[:allowed], x, best[p, unit], leader[unit], halves, motion)
            counts[unit] = sample(v[:allowed], halves[allowed:], x)
            # A unit with no source would hide density from the penalty. With one each, every
            # unit has a path from an input.
            if counts[unit] == 0:
                x[_fastest(v[:allowed], noise[0] % allowed)] = counts[unit] = 1
        thin(position[p], counts, budget, key)
        tile, density = space[p, :LANES], space[p, len(space[p]) - means[0].size // LANES :]
        flow = np.empty((means.shape[1], units), np.float32)
        _flow(position[p], counts, space[p], flow)
        _density(position[p], inputs, flow, tile, density)
        score = _objective(density, means, shares, penalty)
        if score > best_scores[p]:
            best_scores[p] = score
            _copy(position[p], best[p])


@kernel
def thin(mask: Array, counts: Array, budget: int, key: int) -> None:
    """Drop random connections down to `budget`, and update `counts`. Each unit keeps one."""
    total, state = 0, _mix(uint64(key))
    for unit in range(len(counts)):
        total += counts[unit]
    excess, spare = total - budget, total - len(counts)
    for unit in range(len(counts)):
        if excess <= 0:
            return
        state = _mix(state)
        kept, seen = state % uint64(counts[unit]), uint64(0)
        for j in range(mask.shape[1]):
            if mask[unit, j]:
                if seen != kept:
                    state = _mix(state)
                    if (state >> uint64(32)) * uint64(spare) >> uint64(32) < uint64(excess):
                        mask[unit, j], counts[unit], excess = 0, counts[unit] - 1, excess - 1
                    spare -= 1
                seen += uint64(1)


@kernel
def fill_random(noise: Array, key: int, start: int) -> None:
    """Fill `noise` with keyed hashes of `start`, `start + 1`, ..., by MurmurHash3's finaliser."""
    counter, second = uint32(key + uint64(start)), uint32(key >> uint64(32))
    # Counting through memory hides the 64-bit loop index, which would widen the whole hash.
    for j in range(len(noise)):
        noise[j] = counter + j
    for j in range(len(noise)):
        h = noise[j]
        h = uint32(uint32(h ^ h >> 16) * uint32(0x85EBCA6B))
        h = uint32(uint32(h ^ h >> 13 ^ second) * uint32(0xC2B2AE35))
        noise[j] = h ^ uint32(h >> 16)


@kernel
def accelerate(v: Array, x: Array, own: Array, social: Array, noise: Array, motion: Array) -> None:
    """Update the velocities `v` by the paper's equation 3. Each pull uses a byte of `noise`."""
    drag, own_pull, social_pull, limit = motion[0], motion[1], motion[2], int16(motion[3])
    for j in range(len(v)):
        to_own = multiply_high(noise[j] | 128, own_pull) * (int16(own[j]) - x[j])
        to_social = multiply_high(noise[j] << 8 | 128, social_pull) * (int16(social[j]) - x[j])
        lost = multiply_high(abs(v[j]), drag)
        speed = int16((v[j] - lost if v[j] > 0 else v[j] + lost) + to_own + to_social)
        v[j] = max(min(speed, limit), int16(-limit))


@kernel
def sample(v: Array, noise: Array, x: Array) -> int:
    """Set each bit of `x` with probability sigmoid(v) (equation 4), and return how many are set."""
    count = int32(0)
    for j in range(len(v)):
        odds = _exp_of_minus(uint16(abs(v[j])))
        # u < odds / (1 + odds), without the division.
        unlikely = noise[j] < uint16(odds - multiply_high(noise[j], odds))
        x[j] = uint8((v[j] >= 0) != unlikely)
    for j in range(len(v)):
        count = int32(count + x[j])
    return count


@kernel
def _exp_of_minus(speed: int) -> int:
    """Compute 65,536 * exp(-speed / VELOCITY_UNIT), as the 16th power of a Taylor series."""
    t = uint16(speed * (65536 // 16 // VELOCITY_UNIT))
    y = uint16(65536 // 6 - multiply_high(t, 65536 // 26))
    y = uint16(65536 // 2 - multiply_high(t, y))
    y = uint16(65535 - multiply_high(t, y))
    y = uint16(65535 - multiply_high(t, y))
    for _ in range(4):
        y = multiply_high(y, y)
    return y


@kernel
def _fastest(v: Array, first: int) -> int:
    """Find the index of the highest velocity. A random `first` index breaks ties fairly."""
    fastest = first
    for step in range(len(v)):
        if v[(first + step) % len(v)] > v[fastest]:
            fastest = (first + step) % len(v)
    return fastest


@kernel
def _flow(mask: Array, counts: Array, space: Array, flow: Array) -> None:
    """Fill `flow[i, unit]`: how much of each of the unit's sources reaches output i through it."""
    outputs, units = flow.shape
    neurons = units - outputs
    inputs, blocks = mask.shape[1] - neurons, -(-neurons // LANES)
    # `space` holds how much of each neuron reaches each output, and then one unit's sources.
    sources = space[outputs * blocks :]
    for row in range(outputs * blocks):
        store(space, row, zeros())
    for unit in range(units - 1, -1, -1):
        used, share = -(-min(unit, neurons) // LANES), float32(1) / float32(counts[unit])
        for block in range(used):
            _as_floats(mask[unit, inputs + block * LANES :], sources[block])
        for i in range(outputs):
            reaching = space[i * blocks :]
            if unit < neurons:
                flow[i, unit] = share * reaching[unit // LANES, unit % LANES]
            else:
                flow[i, unit] = share * float32(unit == neurons + i)
            for block in range(used):
                total = add_scaled(load(reaching, block), flow[i, unit], load(sources, block))
                store(reaching, block, total)


@kernel
def _density(mask: Array, inputs: int, flow: Array, tile: Array, density: Array) -> None:
    """Compute `density = flow @ mask[:, :inputs]`, converting each tile to floats only once."""
    outputs, units = flow.shape
    blocks = len(density) // outputs
    for row in range(len(density)):
        store(density, row, zeros())
    for top in range(0, units, LANES):
        height = min(LANES, units - top)
        for block in range(blocks):
            for row in range(height):
                _as_floats(mask[top + row, block * LANES : inputs], tile[row])
            for i in range(outputs):
                total, reaching = load(density, i * blocks + block), flow[i, top:]
                for row in range(height):
                    total = add_scaled(total, reaching[row], load(tile, row))
                store(density, i * blocks + block, total)


@kernel
def _as_floats(bits: Array, row: Array) -> None:
    if len(bits) >= LANES:
        store(row, 0, load_bytes(bits))
    else:
        store(row, 0, zeros())
        for j in range(len(bits)):
            row[j] = bits[j]


@kernel
def _objective(density: Array, means: Array, shares: Array, penalty: float) -> float:
    squares, fit = _dot(density, density), 0.0
    for group in range(len(shares)):
        fit += shares[group] * np.exp(_dot(density, means[group]) / np.sqrt(squares) - 1)
    return fit - penalty * squares


@kernel
def _dot(left: Array, right: Array) -> float:
    a, b, total = left.flat, right.flat, float32(0)
    for i in range(left.size):
        total += a[i] * b[i]
    return np.float64(total)


@kernel
def _copy(source: Array, target: Array) -> None:
    for i in range(source.shape[0]):
        for j in range(source.shape[1]):
            target[i, j] = source[i, j]


@kernel
def _mix(z: int) -> int:
    """Hash 64 bits with SplitMix64."""
    z += uint64(0x9E3779B97F4A7C15)
    z = (z ^ z >> uint64(30)) * uint64(0xBF58476D1CE4E5B9)
    z = (z ^ z >> uint64(27)) * uint64(0x94D049BB133111EB)
    return z ^ z >> uint64(31)
