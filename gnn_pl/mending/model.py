"""What a mender has learned, and the constants of its method.

The method works in units in which clean values run from 0 to 1, and on deviations from each
input's clean mean. `docs/explanations/mending.md` explains the steps and the constants.
The kernel compiles the constants in, so delete this folder's `__pycache__` after changing one.
"""

from typing import Any, NamedTuple

BAND = 8  # The principal components of a field that share one estimate of the noise.
ROUNDS = 3  # How often each input is predicted again from its repaired neighbours.
STEP = 0.8  # How far a prediction moves in a round. Full steps can oscillate.
OUTLIER = 2.5  # An input this many local deviations from its prediction is half trusted.
STUCK_PENALTY = 300.0  # The squared error of a stuck value counts this many times.
LOCAL_NOISE = 1.6  # A field's noise level differs from the row's only beyond this factor.
LEAST_SIGNAL = 0.15  # A field is assumed to have at least this share of its usual variance.
CLEAR_SIGNAL = 4.0  # A component with this many times the noise's variance is signal in any case.
HIDDEN_NOISE = 1.3  # Noise that neighbours share is this much stronger than its floor shows.
DENSE_NOISE = 4.0  # A change within this many deviations of the whole row's error is no outlier.
CRISPING = 0.2  # As `SHARPENING`, for the detail that filtering the noise has softened.
BACKGROUND = 2.2  # A value this many deviations above a noisy background is kept in full.
SHARPENING = 1.5  # A blurred input moves this many times its distance from its neighbours' mean.

# A row's symptoms, by index. The noise floor of each band but the strongest follows these.
STUCK, OUTLIERS, RAISED_BACKGROUND, ROUGHNESS, BLUR, FIRST_BAND = range(6)


class CleanModel(NamedTuple):
    """A description of clean rows. Each part is a tensor, or inside a kernel an array.

    `inputs` counts all of a row's values, and `n` those that vary in clean rows.

    Attributes:
        order: `(inputs,)`, the positions in a row of the `n` varying inputs, and then of the
            constant ones. All other parts follow this order, in which neighbours lie close.
        origin, span: `(inputs,)`. A value is `origin + span * units`.
        ends: `(2, n)`, the lowest and highest possible values, or infinities if there are none.
        end_shares: `(2, n)`, the share of clean rows in which an input is at each end.
        mean: `(n,)`, in units.
        neighbours: `(n, k)`, the most correlated other inputs, nearest first.
        closeness: `(n, at most k)`, the weights of a mean over the nearest neighbours.
        regression: `(n, k)`, the weights that best predict an input from its neighbours.
        tolerance: `(n,)`, the smallest variance against which an input's error is judged.
        background: `(n,)`, the weights of a mean over the inputs that always show the background.
            They are all 0 if clean rows have no flat background.
        level: `(1,)`, the background's value, in units.
        fields: `(fields, size)`, overlapping groups of correlated inputs.
        bases: `(fields, size, size)`. Each column is a principal component, the weakest first.
        variances: `(fields, size)`, of those components.
        slots: `(n, votes)`, where an input lies in the flattened `fields`.
        votes: `(n, votes)`, 1 for each slot that is in use, and otherwise 0.
        usual: `(symptoms,)`, the median of each symptom in held-out clean rows.
        thresholds: `(2, symptoms)`, where the repair of each symptom starts, and how much further
            on it reaches its full strength.
        familiar: `(3,)`, the limits of the measures in `mending/familiarity.py`.
    """

    order: Any
    origin: Any
    span: Any
    ends: Any
    end_shares: Any
    mean: Any
    neighbours: Any
    closeness: Any
    regression: Any
    tolerance: Any
    background: Any
    level: Any
    fields: Any
    bases: Any
    variances: Any
    slots: Any
    votes: Any
    usual: Any
    thresholds: Any
    familiar: Any

    def is_consistent(self) -> bool:
        """Check every shape and index. The kernel checks no bounds."""
        (inputs,), (n, k), (fields, size) = (
            self.order.shape,
            self.neighbours.shape,
            self.fields.shape,
        )
        symptoms, votes = FIRST_BAND + size // BAND - 1, self.slots.shape[-1]
        expected = [
            ((inputs,), [self.origin, self.span]),
            ((2, n), [self.ends, self.end_shares]),
            ((n,), [self.mean, self.tolerance, self.background]),
            ((n, k), [self.regression]),
            ((n, min(self.closeness.shape[-1], k)), [self.closeness]),
            ((1,), [self.level]),
            ((fields, size, size), [self.bases]),
            ((fields, size), [self.variances]),
            ((n, votes), [self.slots, self.votes]),
            ((symptoms,), [self.usual]),
            ((2, symptoms), [self.thresholds]),
        ]
        ranges = (self.neighbours, n), (self.fields, n), (self.slots, fields * size)
        return (
            size % BAND == 0
            and BAND < size <= n <= inputs
            and fields <= n
            and all(part.shape == shape for shape, parts in expected for part in parts)
            and sorted(self.order.tolist()) == list(range(inputs))
            and all(((index >= 0) & (index < count)).all() for index, count in ranges)
        )
