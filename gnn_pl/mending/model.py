"""What a mender has learned, and the constants of its method.

The method scales values so that clean ones run from 0 to 1, and subtracts each input's clean mean.
A symptom is a statistic of a row that measures one kind of corruption, such as blur. A field is a
group of correlated inputs. `docs/explanations/mending.md` explains the steps and the constants.
"""

from typing import Any, NamedTuple

BAND = 8  # The principal components of a field that share one estimate of the noise.
ROUNDS = 3  # How often each input is predicted again from its repaired neighbours.
STEP = 0.8  # How far a prediction moves in a round. Full steps can oscillate.
OUTLIER = 2.5  # An input this many local standard deviations from its prediction gets weight 0.5.
STUCK_PENALTY = 300.0  # The squared error of a stuck value counts this many times.
LOCAL_NOISE = 1.6  # A field's noise level differs from the row's only beyond this factor.
MIN_SIGNAL = 0.15  # A field is assumed to have at least this share of its clean variance.
CLEAR_SIGNAL = 4.0  # A component with this many times the noise's variance is signal in any case.
HIDDEN_NOISE = 1.3  # Noise that neighbours share is this much stronger than its floor shows.
DENSE_NOISE = 4.0  # An outlier's error exceeds this many times the row's root mean square error.
BACKGROUND = 2.2  # A value this many standard deviations above a noisy background is kept in full.
SHARPENING = 1.5  # A blurred input moves this many times its distance from its neighbours' mean.
DENOISED_SHARPENING = 0.2  # The same, for the detail that filtering out the noise has softened.

# The indices of a row's symptoms. From `FIRST_BAND` on they are the noise floors of the bands.
STUCK, OUTLIERS, RAISED_BACKGROUND, ROUGHNESS, BLUR, FIRST_BAND = range(6)


class CleanModel(NamedTuple):
    """A description of clean rows. Each part is a tensor, or inside a kernel an array.

    `inputs` counts all of a row's values, and `n` those that vary in clean rows.
    """

    # (inputs,): the positions in a row of the n varying inputs, and then of the constant ones.
    order: Any  # All other parts follow this order, in which neighbours lie close.
    origin: Any  # (inputs,): a value is origin + span * scaled_value.
    span: Any  # (inputs,)
    ends: Any  # (2, n): the lowest and highest possible values, or infinities if there are none.
    end_shares: Any  # (2, n): the share of clean rows in which an input is at each end.
    mean: Any  # (n,): the mean of each scaled input.
    neighbours: Any  # (n, k): the most correlated other inputs, nearest first.
    closeness: Any  # (n, at most k): the weights of a mean over the nearest neighbours.
    regression: Any  # (n, k): the weights that best predict an input from its neighbours.
    tolerance: Any  # (n,): the smallest variance against which an input's error is judged.
    # (n,): the weights of a mean over the inputs that always show the background.
    background: Any  # They are all 0 if clean rows have no flat background.
    level: Any  # (1,): the background's scaled value.
    fields: Any  # (fields, size): overlapping groups of correlated inputs.
    bases: Any  # (fields, size, size): each column is a principal component, the weakest first.
    variances: Any  # (fields, size): the variances of those components.
    slots: Any  # (n, votes): where an input lies in the flattened fields.
    votes: Any  # (n, votes): 1 for each slot that is in use, and otherwise 0.
    usual: Any  # (symptoms,): the median of each symptom in held-out clean rows.
    thresholds: Any  # (2, symptoms): where each repair starts, and the width of its ramp to 1.
    familiar: Any  # (3,): the lower limits of the statistics in mending/familiarity.py.

    def is_consistent(self) -> bool:
        """Tell whether all shapes agree and all indices are in range. The kernel checks neither."""
        (inputs,), (n, k) = self.order.shape, self.neighbours.shape
        fields, size = self.fields.shape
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
