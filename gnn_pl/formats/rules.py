"""The rules by which data is read, split and modelled, and the revision that introduced each.

A stored model must go on reading files as it did when it was trained, and a resumed run must get
the same rows again. So each file stores a revision number, which `Rules.of_revision` turns into
explicit settings as the file loads. Code asks for one of those settings, never for the number.

To change a rule, raise `REVISION` and add a field here that is true from that revision on.
"""

from dataclasses import dataclass, field, fields
from typing import Any, Self

REVISION = 4  # Release 0.1 has revision 1, and release 0.2 has revision 3.


def _since(revision: int) -> Any:
    """Declare a rule that is off before this revision, and on from then."""
    return field(default=True, metadata={"since": revision})


@dataclass(frozen=True)
class Rules:
    """Which rules apply to one run or model. `Rules()` gives today's.

    Attributes:
        revision: The number that files store for this set of rules.

    >>> Rules.of_revision(3).mends_by_default, Rules().mends_by_default
    (False, True)
    """

    revision: int = REVISION

    # Training.
    # The screen drops inputs only if that improves the validation loss by more than chance.
    screen_needs_clear_gain: bool = _since(2)
    # On a table with far more columns than rows, any gain is enough for the screen.
    screen_trusts_wide_tables: bool = _since(3)
    # Networks on a user's own data get curves and a link function, and train for longer.
    adapts_to_tables: bool = _since(3)
    # On text, each unit of a BSNN starts as the mean of its sources.
    starts_units_as_topics: bool = _since(3)
    # The narrow layers of a BSNN have a leaky ReLU.
    leaks_in_narrow_layers: bool = _since(4)
    # A method may put a mender in front of its network without being asked.
    mends_by_default: bool = _since(4)
    # Probabilities are calibrated on validation rows.
    calibrates: bool = _since(2)

    # Predicting and scoring.
    # A molecule that RDKit rejects gets no prediction, and is not scored.
    skips_rejected_molecules: bool = _since(3)
    # A numeric target such as -999, which looks like a code for a missing value, is refused.
    refuses_missing_codes: bool = _since(4)
    # Images with more than 8 bits a pixel are all read on one scale.
    shares_pixel_scale: bool = _since(4)

    @classmethod
    def of_revision(cls, revision: int) -> Self:
        """Give the rules that a file with this revision number was made under."""
        since = {rule.name: rule.metadata["since"] for rule in fields(cls) if rule.metadata}
        return cls(revision, **{name: revision >= first for name, first in since.items()})
