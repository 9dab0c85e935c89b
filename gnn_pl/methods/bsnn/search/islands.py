"""Partitioning binary variables into islands: groups that one latent variable explains."""

from dataclasses import dataclass

import numpy as np
from scipy import sparse

from gnn_pl.kernels.compiling import serial_kernel
from gnn_pl.methods.bsnn.search import progressive
from gnn_pl.methods.bsnn.search.information import mutual_information
from gnn_pl.methods.bsnn.search.progressive import A, B, W, X, Y, Z, bernoulli

Array = np.ndarray
MAX_MEMBERS = 15  # With the candidate, a row's pattern then fits in 16 bits.


@dataclass
class Islands:
    """A partition of binary variables, with a one-latent model for each part.

    Args:
        parents: `(variables,)`, each variable's island.
        priors: `(islands,)`, the probability that each latent is on.
        leaves: `(variables, 2)`, the probability that each is on, given its latent's state.
    """

    parents: Array
    priors: Array
    leaves: Array


def find_islands(x: sparse.csr_array, delta: float, most: int = MAX_MEMBERS) -> Islands:
    """Place every column in one island. Only a lone column makes an island by itself."""
    information, columns = mutual_information(x), x.tocsc()
    patterns = Patterns(columns)
    # The two-latent model has two more parameters, and BIC charges ln(rows) / 2 for each.
    margin = np.log(x.shape[0]) + delta
    means = (np.diff(columns.indptr) + 1) / (x.shape[0] + 2)
    parents, leaves = np.zeros(len(means), np.int64), np.column_stack([means, means])
    free, priors = np.ones(len(means), bool), list[float]()
    partners = np.full(len(means), -1)
    bounds = np.full(len(means), np.inf, np.float32)
    while np.count_nonzero(free) > 1:
        seeds = _best_pair(information, free, partners, bounds)
        members, prior = _grow(seeds, information, free, patterns, margin, most, leaves)
        parents[members], bounds[members] = len(priors), -np.inf
        priors.append(prior)
    if not priors:
        return Islands(parents, means, np.array([[0.01, 0.99]]))
    for last in np.flatnonzero(free):
        parents[last] = parents[_best_partner(information[last], ~free)]
    return Islands(parents, np.array(priors), leaves)


class Patterns:
    """How many rows show each on-off pattern of an island's members. Member i is bit i.

    Adding a member costs its own ones, not a pass over the rows.
    """

    seen: Array

    def __init__(self, columns: sparse.csc_array) -> None:
        self.columns, self.members = columns, list[int]()
        self.row_patterns = np.zeros(columns.shape[0], np.uint16)
        self.counts = np.zeros(2**16, np.int64)
        self.clear()

    def add(self, member: int) -> None:
        """Add a variable as the island's next member."""
        bit = 1 << len(self.members)
        self.seen = _add_bit(self._rows(member), bit, self.row_patterns, self.counts, self.seen)
        self.members.append(member)

    def clear(self) -> None:
        """Remove all members."""
        for member in self.members:
            self.row_patterns[self._rows(member)] = 0
        self.counts[: 1 << len(self.members)] = 0
        self.counts[0], self.seen, self.members = len(self.row_patterns), np.zeros(1, np.int64), []

    def table(self, w: int, x: int) -> Array:
        """Count the rows by the two seeds and members `w` and `x`. A missing member counts as 0."""
        return _table(self.seen, self.counts, w, x)

    def _rows(self, member: int) -> Array:
        return self.columns.indices[self.columns.indptr[member] : self.columns.indptr[member + 1]]


def _grow(
    seeds: tuple[int, int],
    information: Array,
    free: Array,
    patterns: Patterns,
    margin: float,
    most: int,
    leaves: Array,
) -> tuple[list[int], float]:
    """Grow one island, take its members out of `free`, and fill their rows of `leaves`."""
    patterns.clear()
    members, partners = patterns.members, np.full(MAX_MEMBERS, -1)
    for seed in seeds:
        free[seed] = False
        patterns.add(seed)
    if free.any():
        _, third = _candidate(information, np.array(members), 0, free, partners)
        free[third] = False
        patterns.add(third)
    model = progressive.fit_seeds(patterns.table(w=3, x=2))
    leaves[members] = model[[A, B, X][: len(members)]]
    while free.any():
        w, x = _candidate(information, np.array(members), 2, free, partners)
        patterns.add(x)
        counts = patterns.table(w, len(members) - 1)
        leaves_x = progressive.fit_one_latent(counts, model)[X]
        two = progressive.fit_two_latents(counts, model)
        old_leaves = leaves[members[:-1]]
        if two_latent_gain(patterns.seen, patterns.counts, old_leaves, leaves_x, two, w) > margin:
            free[members[w]] = True
            return [m for m in members if not free[m]], model[Y, 0]
        # A full island is tested once more: its last member may be the first of another island.
        if len(members) > most:
            return members[:-1], model[Y, 0]
        free[x], leaves[x] = False, leaves_x
    return members, model[Y, 0]


@serial_kernel
def two_latent_gain(
    seen: Array, counts: Array, leaves: Array, leaves_x: Array, two: Array, w: int
) -> float:
    """Return the two-latent model's gain in log-likelihood, over all members and candidate x."""
    gain = 0.0
    for pattern in seen:
        one_latent = two_latents = 0.0
        on_w, on_x = pattern >> w & 1, pattern >> len(leaves) & 1
        for y in range(2):
            rest = bernoulli(two[Y, 0], y)
            for member in range(len(leaves)):
                if member != w:
                    rest *= bernoulli(leaves[member, y], pattern >> member & 1)
            one_latent += rest * bernoulli(leaves[w, y], on_w) * bernoulli(leaves_x[y], on_x)
            for z in range(2):
                below = bernoulli(two[W, z], on_w) * bernoulli(two[X, z], on_x)
                two_latents += rest * bernoulli(two[Z, y], z) * below
        gain += counts[pattern] * np.log(two_latents / one_latent)
    return gain


@serial_kernel
def _best_pair(information: Array, free: Array, partners: Array, bounds: Array) -> tuple[int, int]:
    """Find the free pair with most information. `bounds` has each variable's last known best."""
    while True:
        first = int(bounds.argmax())
        if partners[first] >= 0 and free[partners[first]]:
            return first, partners[first]
        free[first] = False
        partners[first] = _best_partner(information[first], free)
        free[first], bounds[first] = True, information[first, partners[first]]


@serial_kernel
def _candidate(
    information: Array, members: Array, first: int, free: Array, partners: Array
) -> tuple[int, int]:
    """Find the member, from `first` on, and the free variable that share the most information."""
    best = first
    for i in range(first, len(members)):
        if partners[i] < 0 or not free[partners[i]]:
            partners[i] = _best_partner(information[members[i]], free)
        if information[members[i], partners[i]] > information[members[best], partners[best]]:
            best = i
    return best, partners[best]


@serial_kernel
def _best_partner(information: Array, free: Array) -> int:
    best, most = -1, np.float32(-1)
    for j in range(len(free)):
        # `&` leaves one branch, which nearly always goes the same way.
        if (information[j] > most) & free[j]:
            best, most = j, information[j]
    return best


@serial_kernel
def _add_bit(rows: Array, bit: int, row_patterns: Array, counts: Array, seen: Array) -> Array:
    for row in rows:
        counts[row_patterns[row]] -= 1
        row_patterns[row] |= bit
        counts[row_patterns[row]] += 1
    return np.array([p for old in seen for p in (old, old | bit) if counts[p]])


@serial_kernel
def _table(seen: Array, counts: Array, w: int, x: int) -> Array:
    table = np.zeros((2, 2, 2, 2))
    for p in seen:
        table[p & 1, p >> 1 & 1, p >> w & 1, p >> x & 1] += counts[p]
    return table
